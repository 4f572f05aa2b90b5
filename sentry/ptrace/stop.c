// The tracee's side: when it stops, and how its tracer hears of that.
#include "sentry/ptrace/stop.h"

#include <linux/ptrace.h>
#include <linux/sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "platform/shortcuts.h"
#include "sentry/mm/map.h"
#include "sentry/mm/patch.h"
#include "sentry/task/life.h"
#include "sentry/task/signal.h"
#include "sentry/task/sleep.h"

enum { SYSCALL_STOP_MARK = 0x80 };

static int event_code(int event, int signal)
{
	return event << 8 | signal;
}

static bool wants_event_locked(const struct task *t, int event)
{
	return t->trace.tracer && (t->trace.options & (1U << event));
}

// The tracer must see unpatched code, and everything that the last syscall wrote.
static void undo_fast_paths(struct task *t)
{
	guest_thread_flush(t->thread);
	guest_thread_forget_prefetched(t->thread);
	patches_leave_trampoline(t->mm, &t->regs);
	MMAP_LOCK_GUARD(mm);
	if (READ_ONCE(t->mm->patches) && mmap_lock_killable(MM_CALLER(t), &mm) == 0)
		patches_forget(MM_CALLER(t), 0, GUEST_TOP, false);
}

// Gives the signal that the tracer resumed it with.
static int stop_locked(struct task *t, struct trace_stop stop)
{
	// An exiting task counts as killed already. Its tracer's own exit frees it at the latest.
	bool at_exit = stop.code >> 8 == PTRACE_EVENT_EXIT;
	t->trace.trap_wanted = false; // cleared first, so that a SIGCONT from here on sets it again
	mutex_unlock(&tasks_lock);
	undo_fast_paths(t);
	mutex_lock(&tasks_lock);
	if (!t->trace.tracer || (t->waiter.killed && !at_exit))
		return stop.signal;
	t->may_resume = t->waiter.call.resumes = false;
	regs_set_syscall_nr(&t->regs, (int)t->syscall_nr);
	stop.unreported = true;
	t->trace.stop = &stop;
	ptrace_tell_tracer_locked(t, t->signals.stopped ? CLD_STOPPED : CLD_TRAPPED,
				  stop.code & 0x7f);
	while (t->trace.stop && (at_exit || !t->waiter.killed)) {
		if (stop.work) {
			task_work_serve_locked(t, &stop, true);
			continue;
		}
		mutex_unlock(&tasks_lock);
		if (at_exit)
			wait_uninterruptible(NEVER);
		else
			IGNORE(task_sleep_killable(NEVER));
		mutex_lock(&tasks_lock);
	}
	t->trace.stop = NULL;
	if (stop.work)
		task_work_serve_locked(t, &stop, false);
	t->syscall_nr = regs_syscall_nr(&t->regs);
	return stop.signal;
}

static int notify_locked(struct task *t, int code, int syscall_op)
{
	siginfo_t info = { .si_signo = code & 0x7f, .si_code = code };
	info.si_pid = pid_number(t->pid, task_pid_ns(t));
	info.si_uid = cred_show_uid(t->cred, t->cred->uid);
	return stop_locked(t, (struct trace_stop){ code, .info = &info, .syscall_op = syscall_op });
}

static void event_stop_locked(struct task *t, int event, uint64_t message)
{
	t->trace.message = message;
	notify_locked(t, event_code(event, SIGTRAP),
		      event == PTRACE_EVENT_SECCOMP ? PTRACE_SYSCALL_INFO_SECCOMP
						    : PTRACE_SYSCALL_INFO_NONE);
}

static bool steps_over_syscall(const struct task *t)
{
	GUARD(&tasks_lock);
	return t->trace.resume_mode == RESUME_STEP && !t->trace.emulates;
}

// Gives whether the tracer emulates the call.
static bool syscall_stop(struct task *t, int op)
{
	GUARD(&tasks_lock);
	bool is_emulated = t->trace.emulates && op == PTRACE_SYSCALL_INFO_ENTRY;
	if (t->trace.resume_mode != RESUME_SYSCALL && !is_emulated)
		return false;
	t->trace.message = op == PTRACE_SYSCALL_INFO_ENTRY ? PTRACE_EVENTMSG_SYSCALL_ENTRY
							   : PTRACE_EVENTMSG_SYSCALL_EXIT;
	int mark = t->trace.options & PTRACE_O_TRACESYSGOOD ? SYSCALL_STOP_MARK : 0;
	int signal = notify_locked(t, SIGTRAP | mark, op);
	siginfo_t info = siginfo_from_kernel(signal);
	if (signal)
		signal_send_task_locked(t, &info);
	return is_emulated;
}

bool ptrace_syscall_enter(struct task *t)
{
	t->syscall_nr = regs_syscall_nr(&t->regs);
	regs_set_result(&t->regs, -ENOSYS);
	return !syscall_stop(t, PTRACE_SYSCALL_INFO_ENTRY) && t->syscall_nr >= 0 &&
	       !t->waiter.killed;
}

void ptrace_syscall_exit(struct task *t)
{
	if (!steps_over_syscall(t)) {
		syscall_stop(t, PTRACE_SYSCALL_INFO_EXIT);
		return;
	}
	siginfo_t info = { .si_signo = SIGTRAP, .si_code = TRAP_BRKPT };
	info.si_addr = (void *)regs_pc(&t->regs);
	signal_force(t, &info);
}

bool ptrace_seccomp_stop(struct task *t, int data)
{
	GUARD(&tasks_lock);
	if (!wants_event_locked(t, PTRACE_EVENT_SECCOMP))
		return false;
	t->syscall_nr = regs_syscall_nr(&t->regs);
	event_stop_locked(t, PTRACE_EVENT_SECCOMP, (uint64_t)data);
	return true;
}

int ptrace_signal_stop_locked(struct task *t, siginfo_t *info)
{
	int signal = info->si_signo;
	signal = stop_locked(t, (struct trace_stop){ signal, .info = info, .signal = signal });
	if (signal && signal != info->si_signo) {
		const struct task *tracer = t->trace.tracer;
		*info = (siginfo_t){ .si_signo = signal, .si_code = SI_USER };
		info->si_pid = tracer ? pid_number(tracer->pid, task_pid_ns(t)) : 0;
		info->si_uid = tracer ? cred_show_uid(t->cred, tracer->cred->uid) : 0;
	}
	// Not even an init survives a fault that it does not handle.
	bool is_fault =
		(signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE) &&
		info->si_code > 0;
	if (is_fault && signal_actions_locked(t->process)->of[signal].handler == HANDLER_DEFAULT)
		signal_die_locked(t, info);
	if (!signal || !(signal_blocked_locked(t) & SIGBIT(signal)))
		return t->waiter.killed ? 0 : signal;
	signal_send_task_locked(t, info);
	return 0;
}

void ptrace_trap_locked(struct task *t)
{
	int signal = t->process->signals.stop_signal;
	t->trace.group_stop_seen = signal;
	t->trace.trap_wanted = false;
	if (t->trace.seized)
		notify_locked(t, event_code(PTRACE_EVENT_STOP, signal ?: SIGTRAP),
			      PTRACE_SYSCALL_INFO_NONE);
	else if (signal)
		stop_locked(t, (struct trace_stop){ signal });
}

void ptrace_handler_entered(struct task *t)
{
	GUARD(&tasks_lock);
	if (t->trace.resume_mode == RESUME_STEP)
		notify_locked(t, SIGTRAP, PTRACE_SYSCALL_INFO_NONE);
}

int ptrace_inherit_locked(struct task *t, struct task *child, uint64_t flags, int exit_signal)
{
	int event = flags & CLONE_VFORK	     ? PTRACE_EVENT_VFORK
		    : exit_signal == SIGCHLD ? PTRACE_EVENT_FORK
					     : PTRACE_EVENT_CLONE;
	if (!wants_event_locked(t, event) || (flags & CLONE_UNTRACED))
		event = 0;
	if (!event && !(t->trace.tracer && (flags & CLONE_PTRACE)))
		return 0;
	child->trace.seized = t->trace.seized;
	child->trace.tracer_is_privileged = t->trace.tracer_is_privileged;
	child->trace.options = t->trace.options;
	ptrace_link_locked(child, t->trace.tracer);
	if (child->trace.seized)
		ptrace_want_trap_locked(child);
	else
		signal_send_task_locked(child, &(siginfo_t){ .si_signo = SIGSTOP });
	return event;
}

void ptrace_clone_stop(struct task *t, int event, const struct pid *child)
{
	if (!event || !task_is_traced(t))
		return;
	GUARD(&tasks_lock);
	if (wants_event_locked(t, event))
		event_stop_locked(t, event,
				  (uint64_t)pid_number(child, task_pid_ns(t->trace.tracer)));
}

void ptrace_exec_stop(struct task *t, const struct pid *former)
{
	memset(t->trace.debug_registers, 0, sizeof t->trace.debug_registers);
	if (!task_is_traced(t))
		return;
	t->syscall_nr = SYS_execve;
	ptrace_clone_stop(t, PTRACE_EVENT_EXEC, former);
	GUARD(&tasks_lock);
	siginfo_t info = { .si_signo = SIGTRAP, .si_code = SI_USER };
	info.si_pid = pid_number(t->pid, task_pid_ns(t));
	if (t->trace.tracer && !t->trace.seized && !wants_event_locked(t, PTRACE_EVENT_EXEC))
		signal_send_task_locked(t, &info);
}

void ptrace_exit(struct task *t)
{
	GUARD(&tasks_lock);
	LIST_FOR_EACH(tracee, &t->process->tracees, struct task, trace.node) {
		if (tracee->trace.tracer != t)
			continue;
		if (tracee->trace.options & PTRACE_O_EXITKILL)
			process_kill_locked(tracee->process, SIGKILL);
		ptrace_forget_locked(tracee);
	}
	if (wants_event_locked(t, PTRACE_EVENT_EXIT) && t->thread)
		event_stop_locked(t, PTRACE_EVENT_EXIT, (uint64_t)task_exit_status_locked(t));
}
