// Taking signals on the way back to the guest. sentry/task/signal.c sends them.
//
// The task dequeues each signal that it does not block, shows it to its tracer if it has one, and
// then ignores it, dies, stops, or pushes a frame for the handler. Frames nest, so all pending
// handlers are set up before the guest runs.
//
// A stop is in two parts. The thread that takes the signal sets process.signals.stop_signal and
// interrupts the others. Each then sleeps here, and the last to arrive tells the parent.
//
// An interrupted syscall has left an ERESTART code as its result. The first handler's flags decide
// whether that becomes EINTR or the call runs again. With no handler it always runs again.

#include "sentry/signal/deliver.h"

#include <sys/syscall.h>

#include "sentry/mm/patch.h"
#include "sentry/ptrace/ptrace.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/freeze.h"
#include "sentry/task/life.h"
#include "sentry/task/seccomp_state.h"
#include "sentry/task/sleep.h"

static void stay_stopped_locked(struct task *t)
{
	if (!t->signals.stopped) {
		t->signals.stopped = true;
		t->process->signals.stopped++;
		process_check_stopped_locked(t->process);
	}
	TASK_SLEEP_WHILE_LOCKED(t->signals.stopped && !t->trace.tracer && !t->waiter.freezing,
				NEVER);
	if (t->waiter.freezing && !t->trace.tracer) // and then it comes back
		return;
	if (t->signals.stopped && t->trace.tracer)
		ptrace_trap_locked(t);
	t->process->signals.stopped -= t->signals.stopped;
	t->signals.stopped = false;
}

static void act_by_default_locked(struct task *t, const siginfo_t *info)
{
	struct process *process = t->process;
	int signal = info->si_signo;
	if ((SIGBIT(signal) & SIGNALS_HARMLESS) ||
	    (process->pid->ns->init == process && signal != SIGSTOP))
		return;
	if (!(SIGBIT(signal) & SIGNALS_STOPPING)) {
		signal_die_locked(t, info);
		return;
	}
	// An orphaned group does not stop, because no shell is left to continue it.
	if (signal != SIGSTOP && group_is_orphaned_locked(process->group))
		return;
	process->signals.stop_signal = signal;
	process->signals.unreported_continue = false;
	ptrace_job_changed_locked(process, false);
	LIST_FOR_EACH(thread, &process->threads, struct task, thread_node)
		task_interrupt_locked(thread);
}

struct delivery {
	siginfo_t info;
	struct signal_action action;
	sigbits old_mask;
};

// Deals with signals until one has a handler, and blocks what that handler asks for.
static bool next_delivery(struct task *t, struct delivery *out)
{
	struct process *process = t->process;
	GUARD(&tasks_lock);
	while (!t->waiter.killed && !process->signals.dump) {
		if (t->waiter.freezing) {
			task_freeze_locked(t);
			continue;
		}
		if (t->waiter.call.resumes && t->notification && t->notification->defers_signals)
			break;
		if (process->signals.stop_signal && !t->trace.group_stop_seen) {
			stay_stopped_locked(t);
			continue;
		}
		if (t->trace.trap_wanted) {
			ptrace_trap_locked(t);
			continue;
		}
		if (process->is_held) {
			task_stay_held_locked(t);
			continue;
		}
		int signal = signal_dequeue_locked(t, ~signal_blocked_locked(t), &out->info);
		if (!signal)
			break;
		if (t->trace.tracer && !(signal = ptrace_signal_stop_locked(t, &out->info)))
			continue;
		sigbits blocked = signal_blocked_locked(t);
		const struct signal_action *action = &signal_actions_locked(process)->of[signal];
		if (action->handler == HANDLER_DEFAULT)
			act_by_default_locked(t, &out->info);
		if (action->handler == HANDLER_DEFAULT || action->handler == HANDLER_IGNORE)
			continue;
		out->action = *action;
		out->old_mask = t->signals.restore_mask ? t->signals.saved_mask : blocked;
		t->signals.restore_mask = false;
		if (action->flags & SA_RESETHAND)
			signal_actions_recall_locked(process)->of[signal].handler = HANDLER_DEFAULT;
		signal_set_blocked_locked(
			t,
			blocked | action->mask | (action->flags & SA_NODEFER ? 0 : SIGBIT(signal)));
		return true;
	}
	signal_recheck_locked(t);
	return false;
}

// `action` is that of the handler about to run, if any.
static void restart_or_fail_syscall(struct task *t, const struct signal_action *action)
{
	t->waiter.call.resumes &= !action;
	if (t->waiter.call.resumes)
		return;
	long nr = t->syscall_nr, result = regs_result(&t->regs);
	t->syscall_nr = -1;
	if (nr < 0 || !is_restart(result))
		return;
	if (action && result != -ERESTARTNOINTR &&
	    !(result == -ERESTARTSYS && (action->flags & SA_RESTART))) {
		regs_set_result(&t->regs, -EINTR);
		return;
	}
	regs_restart(&t->regs, result == -ERESTART_RESTARTBLOCK ? SYS_restart_syscall : nr);
}

static void restore_saved_mask(struct task *t)
{
	if (!t->signals.restore_mask)
		return;
	GUARD(&tasks_lock);
	t->signals.restore_mask = false;
	signal_set_blocked_locked(t, t->signals.saved_mask);
}

static void fail_delivery(struct task *t, int signal)
{
	siginfo_t info = siginfo_from_kernel(SIGSEGV);
	if (t->waiter.killed) // the frame failed because the stub is gone
		return;
	if (signal != SIGSEGV) {
		signal_force(t, &info);
		return;
	}
	GUARD(&tasks_lock);
	signal_die_locked(t, &info);
}

void signals_handle(struct task *t)
{
	long result = regs_result(&t->regs);
	if (result != -EINTR && !is_restart(result))
		restore_saved_mask(t);
	for (struct delivery delivery; next_delivery(t, &delivery);) {
		restart_or_fail_syscall(t, &delivery.action);
		patches_leave_trampoline(t->mm, &t->regs);
		if (signal_enter_handler(t, &delivery.action, &delivery.info, delivery.old_mask) <
		    0)
			fail_delivery(t, delivery.info.si_signo);
		else if (task_is_traced(t))
			ptrace_handler_entered(t);
	}
	if (unlikely(READ_ONCE(t->process->signals.dump)))
		core_dump_join(t);
	restart_or_fail_syscall(t, NULL);
	restore_saved_mask(t);
}
