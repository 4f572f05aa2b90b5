#include "sentry/task/sleep.h"

#include "base/cpu.h"
#include "net/link/busy_poll.h"
#include "platform/shortcuts.h"
#include "sentry/mm/userfault.h"
#include "sentry/task/task.h"

// A few times what it takes to wake a thread on an idle CPU.
#define SPIN_TIME (60 * MICROSECOND)
enum { FAILURES_COUNTED_MAX = 6 };

_Thread_local bool task_must_not_sleep;

// A wake that comes soon is cheaper to spin for than to sleep for. Each failure in a row doubles
// the number of sleeps that do not try.
static void spin_for_wake(struct task *t, int64_t deadline)
{
	const struct waiter *waiter = &t->waiter;
	if (waiter_is_woken(waiter) || !guest_thread_begin_wait(t->thread))
		return;
	if (t->spins_to_skip) {
		t->spins_to_skip--;
		return;
	}
	int64_t until = MIN(deadline, deadline_after(SPIN_TIME));
	while (!waiter_is_woken(waiter) && clock_now() < until)
		if (!busy_poll_serve())
			cpu_relax();
	t->spins_failed = waiter_is_woken(waiter)
				  ? 0
				  : MIN(t->spins_failed + 1, (unsigned)FAILURES_COUNTED_MAX);
	t->spins_to_skip = (1U << t->spins_failed) - 1;
}

static long sleep_in(struct task *t, long (*wait)(int64_t deadline), int64_t deadline)
{
	int64_t pinned_until = guest_thread_pinned_until(t->thread);
	t->waiter.deadline_is_ours = pinned_until < deadline;
	long result = wait(MIN(deadline, pinned_until));
	t->waiter.deadline_is_ours = false;
	if (result != -ETIMEDOUT || deadline <= pinned_until)
		return result;
	guest_thread_unpin(t->thread);
	return wait(deadline);
}

static long sleep_interruptibly(struct task *t, int64_t deadline)
{
	if (!t || !t->thread || t->waiter.interrupted || waiter_is_woken(&t->waiter))
		return wait_interruptible(deadline);
	busy_poll_serve();
	if (deadline != NEVER && deadline <= clock_now())
		return -ETIMEDOUT;
	spin_for_wake(t, deadline);
	if (!waiter_is_woken(&t->waiter))
		busy_poll_pause();
	// A signal that came meanwhile counts as a wake, so the caller tests its condition again.
	return sleep_in(t, wait_uninterruptible, deadline);
}

long task_sleep(int64_t deadline)
{
	struct task *t = task_current();
	TRY(task_must_not_sleep ? -ERESTARTSYS : sleep_interruptibly(t, deadline));
	// Whoever woke it may first have filled the page that the call is about to use.
	if (t && t->thread && t->mm && unlikely(t->mm->userfaults_are_behind))
		IGNORE(userfaults_settle(MM_CALLER(t))); // which fails only if the task is killed
	return 0;
}

long task_sleep_killable(int64_t deadline)
{
	struct task *t = task_current();
	return t && t->thread ? sleep_in(t, wait_killable, deadline) : wait_killable(deadline);
}
