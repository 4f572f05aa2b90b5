#include "sentry/task/trace.h"

#include <sys/wait.h>

#include "sentry/task/life.h"
#include "sentry/task/signal.h"

void ptrace_tell_tracer_locked(struct task *t, int code, int status)
{
	struct task *tracer = t->trace.tracer;
	const struct signal_action *action = &signal_actions_locked(tracer->process)->of[SIGCHLD];
	siginfo_t info = { .si_signo = SIGCHLD, .si_code = code };
	info.si_pid = pid_number(t->pid, task_pid_ns(tracer));
	info.si_uid = cred_show_uid(tracer->cred, t->cred->uid);
	info.si_status = status;
	if (action->handler != HANDLER_IGNORE && (t->exited || !(action->flags & SA_NOCLDSTOP)))
		signal_send_process_locked(tracer->process, &info);
	waitq_wake(&tracer->process->child_changed, WAIT_ANY_EVENT);
}

void ptrace_link_locked(struct task *tracee, struct task *tracer)
{
	tracee->trace.tracer = tracer;
	list_append(&tracer->process->tracees, &task_get(tracee)->trace.node);
	task_publish_locked(tracee);
}

void ptrace_resume_locked(struct task *tracee, int signal)
{
	MOVE(tracee->trace.stop)->signal = signal;
	waiter_wake(&tracee->waiter);
}

void ptrace_want_trap_locked(struct task *tracee)
{
	tracee->trace.trap_wanted = true;
	task_interrupt_locked(tracee);
	if (tracee->trace.stop && tracee->trace.stop->listening)
		ptrace_resume_locked(tracee, 0);
}

struct trace_stop *ptrace_stop_of_locked(const struct task *tracee, const struct task *tracer)
{
	struct trace_stop *stop = tracee->trace.stop;
	return tracee->trace.tracer == tracer && stop && !stop->listening ? stop : NULL;
}

static void unlink_locked(struct task *tracee)
{
	OWNED(task) held = tracee;
	if (tracee->trace.stop)
		ptrace_resume_locked(
			tracee, tracee->trace.stop->unreported ? tracee->trace.stop->signal : 0);
	list_remove(&tracee->trace.tracer->process->tracees, &tracee->trace.node);
	struct trace *trace = &tracee->trace;
	trace->tracer = NULL;
	trace->seized = trace->trap_wanted = trace->group_stop_seen = false;
	trace->options = 0;
	trace->resume_mode = RESUME_CONT;
	trace->emulates = false;
	task_publish_locked(tracee);
	if (tracee->process->signals.stop_signal && !tracee->exited)
		task_interrupt_locked(tracee);
}

void ptrace_forget_locked(struct task *tracee)
{
	if (!tracee->trace.tracer)
		return;
	struct process *process = tracee->process;
	bool was_held_zombie = process->zombie && process->leader == tracee;
	unlink_locked(tracee);
	if (was_held_zombie)
		process_announce_zombie_locked(process);
}

void ptrace_job_changed_locked(struct process *process, bool continued)
{
	LIST_FOR_EACH(thread, &process->threads, struct task, thread_node) {
		thread->trace.group_stop_seen = false;
		if (continued && thread->trace.seized)
			ptrace_want_trap_locked(thread);
	}
}

bool ptrace_holds_exit_locked(struct task *t)
{
	const struct task *tracer = t->trace.tracer;
	if (!tracer)
		return false;
	if (t == t->process->leader && tracer->process == t->process->parent) {
		unlink_locked(t);
		return false;
	}
	int status = t->exit_status = task_exit_status_locked(t);
	ptrace_tell_tracer_locked(t, exit_code_of(status),
				  WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
	return true;
}

// A tracer hears of a leader's exit only after those of the other threads.
static bool exit_is_due_locked(const struct task *t)
{
	if (t != t->process->leader)
		return true;
	LIST_FOR_EACH(other, &t->trace.tracer->process->tracees, struct task, trace.node)
		if (other != t && other->process == t->process)
			return false;
	return t->process->zombie;
}

int ptrace_take_status_locked(struct task *tracee, unsigned wait_options)
{
	if (tracee->exited)
		return (wait_options & WEXITED) && exit_is_due_locked(tracee) ? tracee->exit_status
									      : -1;
	struct trace_stop *stop = tracee->trace.stop;
	if (!stop || !stop->unreported)
		return -1;
	stop->unreported = wait_options & WNOWAIT;
	return W_STOPCODE(stop->code);
}
