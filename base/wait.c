#include "base/wait.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/host.h"
#include "base/polling.h"

enum { AWAKE, WOKEN, ASLEEP };

// A few times what it takes to wake a thread on an idle CPU.
#define LINGER_TIME (60 * MICROSECOND)
enum { LINGER_FAILURES_MAX = 6 };

static _Thread_local struct waiter *current;
static _Thread_local struct waiter uninterruptible;

struct waiter *waiter_current(void)
{
	return current ? current : &uninterruptible;
}

void waiter_set_current(struct waiter *waiter)
{
	current = waiter;
}

void waiter_wake(struct waiter *waiter)
{
	if (atomic_exchange(&waiter->state, WOKEN) == ASLEEP)
		wake_when_unlocked(&waiter->state);
}

static long sleep_until(struct waiter *waiter, int64_t deadline)
{
	if (deadline != NEVER && deadline <= clock_now())
		return -ETIMEDOUT;
	long result = 0;
	uint32_t state = AWAKE;
	if (atomic_compare_exchange_strong(&waiter->state, &state, ASLEEP)) {
		if (waiter->on_sleep)
			waiter->on_sleep(waiter, true);
		result = host_futex_wait(&waiter->state, ASLEEP, deadline, false);
		if (waiter->on_sleep)
			waiter->on_sleep(waiter, false);
	}
	bool woken = atomic_exchange(&waiter->state, AWAKE) == WOKEN;
	return !woken && result == -ETIMEDOUT ? -ETIMEDOUT : 0;
}

// Spins for a wake. Each failure in a row doubles the number of waits that do not try.
static void linger(struct waiter *waiter, int64_t deadline)
{
	if (waiter->state != AWAKE || !waiter->may_linger(waiter))
		return;
	if (waiter->lingers_to_skip) {
		waiter->lingers_to_skip--;
		return;
	}
	int64_t until = MIN(deadline, deadline_after(LINGER_TIME));
	while (waiter->state == AWAKE && clock_now() < until && waiter->may_linger(waiter))
		if (!polling_serve())
			__builtin_ia32_pause();
	waiter->linger_failures = waiter->state == AWAKE ? MIN(waiter->linger_failures + 1,
							       (unsigned)LINGER_FAILURES_MAX)
							 : 0;
	waiter->lingers_to_skip = (1U << waiter->linger_failures) - 1;
}

// A signal that wakes the sleep is reported by the next one, after the caller has tested its
// condition once more: as on Linux, a call that can complete does.
long wait_interruptible(int64_t deadline)
{
	struct waiter *waiter = waiter_current();
	if (waiter->interrupted)
		return -ERESTARTSYS;
	if (waiter->may_linger && waiter->state == AWAKE) {
		polling_serve();
		if (deadline != NEVER && deadline <= clock_now())
			return -ETIMEDOUT;
		linger(waiter, deadline);
		if (waiter->state == AWAKE)
			polling_abandon();
	}
	return sleep_until(waiter, deadline);
}

long wait_killable(int64_t deadline)
{
	struct waiter *waiter = waiter_current();
	return waiter->killed ? -EINTR : sleep_until(waiter, deadline);
}

void wait_uninterruptible(void)
{
	sleep_until(waiter_current(), NEVER);
}

long wait_on_shared_word(_Atomic uint32_t *word, uint32_t expected, int64_t deadline)
{
	struct waiter *waiter = waiter_current();
	struct futex_waitv words[] = {
		{ .val = expected, .uaddr = (uintptr_t)word, .flags = FUTEX_32 },
		{ .val = ASLEEP,
		  .uaddr = (uintptr_t)&waiter->state,
		  .flags = FUTEX_32 | FUTEX_PRIVATE_FLAG },
	};
	struct timespec until = timespec_of(deadline);
	if (deadline != NEVER && deadline <= clock_now())
		return -ETIMEDOUT;
	uint32_t state = AWAKE;
	if (atomic_compare_exchange_strong(&waiter->state, &state, ASLEEP))
		syscall(SYS_futex_waitv, words, ARRAY_SIZE(words), 0,
			deadline == NEVER ? NULL : &until, CLOCK_MONOTONIC);
	waiter->state = AWAKE;
	return 0;
}

void waitq_init(struct waitq *queue)
{
	*queue = (struct waitq)WAITQ_INIT;
}

void waitq_add(struct waitq *queue, struct wait_entry *entry)
{
	GUARD(&queue->lock);
	entry->queue = queue;
	list_append(&queue->entries, &entry->node);
}

void waitq_add_first(struct waitq *queue, struct wait_entry *entry)
{
	GUARD(&queue->lock);
	entry->queue = queue;
	list_prepend(&queue->entries, &entry->node);
}

void waitq_remove(struct wait_entry *entry)
{
	struct waitq *queue = entry->queue;
	if (!queue)
		return;
	GUARD(&queue->lock);
	list_remove(&queue->entries, &entry->node);
	entry->queue = NULL;
}

void waitq_wake(struct waitq *queue, uint32_t events)
{
	GUARD(&queue->lock);
	queue->wake_taken = false;
	LIST_FOR_EACH(entry, &queue->entries, struct wait_entry, node) {
		if (!(entry->events & events))
			continue;
		if (entry->notify)
			entry->notify(entry, events);
		else
			waiter_wake(entry->waiter);
	}
}

void waitq_wake_first(struct waitq *queue)
{
	GUARD(&queue->lock);
	struct wait_entry *first = LIST_FIRST_ITEM(&queue->entries, struct wait_entry, node);
	if (first)
		waiter_wake(first->waiter);
}
