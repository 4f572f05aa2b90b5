#include "base/wait.h"

#include <linux/futex.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/host.h"
#include "base/host_epoch.h"
#include "base/text.h"

enum { AWAKE, WOKEN, ASLEEP };

static _Thread_local struct waiter *current;
static _Thread_local struct waiter uninterruptible;

struct waiter *waiter_current(void)
{
	return current ? current : &uninterruptible;
}

void waiter_set_current(struct waiter *waiter)
{
	if (waiter)
		waiter->top_frame = __builtin_frame_address(0);
	current = waiter;
}

void waiter_wake(struct waiter *waiter)
{
	if (atomic_exchange(&waiter->state, WOKEN) == ASLEEP)
		wake_when_unlocked(&waiter->state);
}

bool waiter_is_woken(const struct waiter *waiter)
{
	return waiter->state == WOKEN;
}

static long sleep_until(struct waiter *waiter, int64_t deadline)
{
	if (deadline != NEVER && deadline <= clock_now())
		return -ETIMEDOUT;
	long result = 0;
	uint32_t state = AWAKE;
	if (atomic_compare_exchange_strong(&waiter->state, &state, ASLEEP)) {
		waiter->sleeps++;
		WRITE_ONCE(waiter->sleeping_frame, __builtin_frame_address(0));
		waiter->asleep = true;
		result = host_futex_wait(&waiter->state, ASLEEP, deadline, false);
		waiter->asleep = false;
	}
	if (result == -ETIMEDOUT && !waiter->deadline_is_ours)
		host_epoch_end();
	bool woken = atomic_exchange(&waiter->state, AWAKE) == WOKEN;
	return !woken && result == -ETIMEDOUT ? -ETIMEDOUT : 0;
}

// A signal that wakes the sleep is reported by the next one, after the caller has tested its
// condition once more: as on Linux, a call that can complete does.
long wait_interruptible(int64_t deadline)
{
	struct waiter *waiter = waiter_current();
	return waiter->interrupted ? -ERESTARTSYS : sleep_until(waiter, deadline);
}

long wait_killable(int64_t deadline)
{
	struct waiter *waiter = waiter_current();
	return waiter->killed ? -EINTR : sleep_until(waiter, deadline);
}

long wait_uninterruptible(int64_t deadline)
{
	return sleep_until(waiter_current(), deadline);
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

static struct list *list_of(const struct wait_entry *entry)
{
	struct waitq *queue = entry->queue;
	if (!entry->is_exclusive)
		return &queue->entries;
	return entry->events & POLLIN ? &queue->readers : &queue->writers;
}

static void wake_exclusive_locked(struct list *list, uint32_t events)
{
	LIST_FOR_EACH(entry, list, struct wait_entry, node) {
		if (entry->events & events) {
			entry->owes_wake = true;
			waiter_wake(entry->waiter);
		}
		if (!(events & (POLLERR | POLLHUP | POLLRDHUP)))
			return;
	}
}

void waitq_add(struct waitq *queue, struct wait_entry *entry)
{
	GUARD(&queue->lock);
	entry->queue = queue;
	list_append(list_of(entry), &entry->node);
}

void waitq_add_first(struct waitq *queue, struct wait_entry *entry)
{
	GUARD(&queue->lock);
	entry->queue = queue;
	list_prepend(list_of(entry), &entry->node);
}

void waitq_remove(struct wait_entry *entry)
{
	struct waitq *queue = entry->queue;
	if (!queue)
		return;
	GUARD(&queue->lock);
	list_remove(list_of(entry), &entry->node);
	if (entry->owes_wake)
		wake_exclusive_locked(list_of(entry), POLLIN | POLLOUT);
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
	wake_exclusive_locked(&queue->readers, events);
	wake_exclusive_locked(&queue->writers, events);
}

void waitq_wake_first(struct waitq *queue)
{
	GUARD(&queue->lock);
	struct wait_entry *first = LIST_FIRST_ITEM(&queue->entries, struct wait_entry, node);
	if (first)
		waiter_wake(first->waiter);
}

int64_t call_deadline_after(int64_t ns)
{
	struct call_progress *call = &waiter_current()->call;
	if (!call->resumes || !call->deadline)
		call->deadline = deadline_after(ns);
	return call->deadline;
}

long call_add_progress(long result, bool has_more)
{
	struct waiter *waiter = waiter_current();
	size_t total = waiter->call.done + (size_t)MAX(result, 0L);
	waiter->call.done = has_more && waiter->freezing ? total : 0;
	return total ? (long)total : result;
}

// Only what lies between two frames of one stack is read, so a race cannot make it fault.
__attribute__((no_sanitize("address", "thread"))) void
waiter_show_stack(const struct waiter *waiter, struct text *out)
{
	extern const char __executable_start[], etext[]; // NOLINT: the linker's names
	const struct frame {
		const struct frame *caller;
		const char *returns_to;
	} *frame = READ_ONCE(waiter->sleeping_frame), *top = waiter->top_frame;
	for (const struct frame *inner = NULL; frame > inner && frame < top;) {
		struct frame copy = *(inner = frame);
		if (copy.returns_to < __executable_start || copy.returns_to >= etext)
			return;
		text_printf(out, " %#tx", copy.returns_to - __executable_start);
		frame = copy.caller;
	}
}
