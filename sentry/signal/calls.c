// A task's actions and mask, and waiting for signals.

#include "sentry/syscall/handlers.h"
#include "sentry/task/signal.h"
#include "sentry/task/sleep.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/sigmask.h"
#include "sentry/uaccess/timespec.h"

long sys_rt_sigaction(struct task *t, int signal, gaddr new_action, gaddr old_action, size_t size)
{
	struct signal_action given, old;
	bool sets = !gaddr_is_null(new_action);
	if (size != sizeof(sigbits))
		return -EINVAL;
	if (sets)
		TRY(copy_in(t, &given, new_action, sizeof given));
	if (!signal_is_valid(signal) || (sets && (SIGBIT(signal) & SIGNALS_UNBLOCKABLE)))
		return -EINVAL;
	{
		GUARD(&tasks_lock);
		struct signal_action *action =
			&signal_actions_recall_locked(t->process)->of[signal];
		old = *action;
		if (sets)
			*action = signal_action_sanitised(given);
		if (sets && signal_is_ignored_locked(t->process, signal))
			signal_discard_everywhere_locked(t->process, SIGBIT(signal));
	}
	return gaddr_is_null(old_action) ? 0 : copy_out(t, old_action, &old, sizeof old);
}

long sys_rt_sigprocmask(struct task *t, int how, gaddr new_mask, gaddr old_mask, size_t size)
{
	sigbits given, old;
	bool sets = !gaddr_is_null(new_mask);
	if (size != sizeof given)
		return -EINVAL;
	if (sets)
		TRY(copy_in(t, &given, new_mask, sizeof given));
	if (sets && how != SIG_BLOCK && how != SIG_UNBLOCK && how != SIG_SETMASK)
		return -EINVAL;
	{
		GUARD(&tasks_lock);
		old = signal_blocked_locked(t);
		if (sets)
			signal_set_blocked_locked(t, how == SIG_BLOCK	  ? old | given
						     : how == SIG_UNBLOCK ? old & ~given
									  : given);
	}
	return gaddr_is_null(old_mask) ? 0 : copy_out(t, old_mask, &old, sizeof old);
}

long sys_rt_sigpending(struct task *t, gaddr set, size_t size)
{
	sigbits pending;
	if (size > sizeof pending)
		return -EINVAL;
	{
		GUARD(&tasks_lock);
		pending = signal_pending_locked(t) & signal_blocked_locked(t);
	}
	return copy_out(t, set, &pending, size);
}

long sys_pause(struct task *t)
{
	while (task_sleep(NEVER) == 0)
		;
	return -ERESTARTNOHAND;
}

long sys_rt_sigsuspend(struct task *t, gaddr mask, size_t size)
{
	if (size == sizeof(sigbits) && gaddr_is_null(mask))
		return -EFAULT;
	TRY(size == sizeof(sigbits) ? signal_mask_for_call(t, mask, size) : -EINVAL);
	return sys_pause(t);
}

static long await_signal(struct task *t, sigbits wanted, int64_t deadline, siginfo_t *out)
{
	GUARD(&tasks_lock);
	long slept = 0;
	int signal;
	t->signals.awaited = wanted;
	while (!(signal = signal_dequeue_locked(t, wanted, out)) && slept == 0) {
		signal_recheck_locked(t);
		mutex_unlock(&tasks_lock);
		slept = task_sleep(deadline);
		mutex_lock(&tasks_lock);
	}
	t->signals.awaited = 0;
	signal_recheck_locked(t);
	return signal ?: slept == -ETIMEDOUT ? -EAGAIN : -EINTR;
}

long sys_rt_sigtimedwait(struct task *t, gaddr set, gaddr info_out, gaddr timeout, size_t size)
{
	sigbits wanted;
	int64_t deadline;
	siginfo_t info;
	if (size != sizeof wanted)
		return -EINVAL;
	TRY(copy_in(t, &wanted, set, sizeof wanted));
	TRY(timeout_fetch(t, timeout, &deadline));
	long signal = TRY(await_signal(t, wanted & ~SIGNALS_UNBLOCKABLE, deadline, &info));
	if (!gaddr_is_null(info_out))
		TRY(copy_out(t, info_out, &info, sizeof info));
	return signal;
}

long sys_restart_syscall(struct task *t)
{
	struct restart restart = t->restart;
	t->restart.resume = NULL;
	return restart.resume ? restart.resume(t, &restart) : -EINTR;
}
