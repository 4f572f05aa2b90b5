#include "base/timer.h"

#include "base/host.h"
#include "base/log.h"
#include "base/wait.h"

static struct {
	struct waiter thread;
	struct waitq idle;
	struct mutex lock; // RANK_LEAF
	struct tree armed;
	struct timer *running;
	int64_t wakes_at;
	bool started, paused;
} timers = { .idle = WAITQ_INIT, .lock = MUTEX_INIT(RANK_LEAF), .wakes_at = NEVER };

// Gives a timer that is due, or else the time to sleep until.
static struct timer *take_due(int64_t *next)
{
	GUARD(&timers.lock);
	struct timer *first = ITEM_OF(tree_at_least(&timers.armed, 0), struct timer, node);
	*next = timers.wakes_at = first && !timers.paused ? (int64_t)first->node.key : NEVER;
	timers.running = *next <= clock_now() ? first : NULL;
	if (timers.running)
		tree_remove(&timers.armed, &timers.running->node);
	return timers.running;
}

static void *run_timers(void *unused)
{
	waiter_set_current(&timers.thread);
	for (;;) {
		int64_t next;
		struct timer *due = take_due(&next);
		waitq_wake(&timers.idle, WAIT_ANY_EVENT);
		if (due)
			due->fire(due);
		else
			IGNORE(wait_killable(next));
	}
	return NULL;
}

void timer_set(struct timer *timer, int64_t deadline)
{
	GUARD(&timers.lock);
	tree_remove(&timers.armed, &timer->node);
	if (deadline == NEVER)
		return;
	tree_insert(&timers.armed, &timer->node, (uint64_t)MAX(deadline, (int64_t)0));
	if (!timers.started) {
		timers.started = host_thread_start(run_timers, NULL) == 0;
		if (!timers.started)
			log_warning("timers are late: the host refused a thread");
	}
	if (deadline < timers.wakes_at) {
		timers.wakes_at = deadline;
		waiter_wake(&timers.thread);
	}
}

static bool try_cancel(struct timer *timer)
{
	GUARD(&timers.lock);
	tree_remove(&timers.armed, &timer->node);
	return timers.running != timer || waiter_current() == &timers.thread;
}

void timer_cancel(struct timer *timer)
{
	WAITING_ON(&timers.idle, WAIT_ANY_EVENT);
	while (!try_cancel(timer))
		wait_uninterruptible(NEVER);
}

static bool try_pause(bool paused)
{
	GUARD(&timers.lock);
	timers.paused = paused;
	return !timers.running;
}

void timers_pause(bool paused)
{
	WAITING_ON(&timers.idle, WAIT_ANY_EVENT);
	while (!try_pause(paused) && paused)
		wait_uninterruptible(NEVER);
	waiter_wake(&timers.thread);
}
