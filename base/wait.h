// Sleeping and waking. Each Sentry thread has a waiter; objects have wait queues.
//
// To wait: join the queue, test the condition, sleep, and test again. A wake that comes between
// the test and the sleep is not lost, and a sleep may end for no reason.
//
// Threads that all wait for the same thing, of which one may take it all, wait exclusively. An
// event wakes only the first. When that one leaves the queue, for whatever reason, it wakes the
// next, which goes back to sleep if nothing is left. So if one cannot go on, no other must be able.
#pragma once

#include "base/abi.h"
#include "base/clock.h"
#include "base/list.h"
#include "base/mutex.h"

struct waiter {
	_Atomic uint32_t state;
	atomic_bool interrupted; // a signal is pending
	atomic_bool killed;	 // a fatal one
	atomic_bool asleep;
	bool deadline_is_ours;	 // no guest can tell when it passes, so that ends no host epoch
	_Atomic uint64_t sleeps; // how many it has begun
	// Frames of its thread: the one that slept last, and one that is near the top.
	const void *sleeping_frame, *top_frame;
	// `interrupted` may be set for a reason that the guest must not notice
	// (sentry/task/freeze.h).
	atomic_bool freezing;
	// The syscall in progress. One that a freeze has cut short is run again, and goes on from
	// here.
	struct call_progress {
		bool resumes;
		int64_t deadline;
		size_t done;
	} call;
};

// The calling thread's. A thread that set none has one that nothing interrupts.
struct waiter *waiter_current(void);
void waiter_set_current(struct waiter *waiter);
void waiter_wake(struct waiter *waiter);
struct text;
// Adds the return addresses of a thread that sleeps, as offsets in the binary. The thread must not
// end meanwhile. If it wakes, they are wrong.
void waiter_show_stack(const struct waiter *waiter, struct text *out);
// Whether a wake has come since its last sleep, so that the next will end at once.
bool waiter_is_woken(const struct waiter *waiter);

// Sleeps, with no lock held, until woken (0), the deadline (-ETIMEDOUT) or a signal (-ERESTARTSYS).
MUST_USE long wait_interruptible(int64_t deadline);
// The same, but only a fatal signal ends it (-EINTR).
MUST_USE long wait_killable(int64_t deadline);
// Sleeps until woken, or until a word in shared memory is woken or is not `expected`. Gives 0 or
// -ETIMEDOUT. Signals wake it like any other wake, and it does not count as `asleep`.
long wait_on_shared_word(_Atomic uint32_t *word, uint32_t expected, int64_t deadline);
// Gives 0 or -ETIMEDOUT. For waits that no guest can prolong, or a caller that looks for signals.
long wait_uninterruptible(int64_t deadline);

struct wait_entry {
	struct list_node node;
	struct waitq *queue;
	uint32_t events; // poll bits that it cares about
	// Runs under the queue's lock, so it takes only locks of RANK_WAITQ or later.
	void (*notify)(struct wait_entry *entry, uint32_t events);
	struct waiter *waiter; // woken if there is no `notify`
	bool is_exclusive;     // then it has a waiter, and cares about one of POLLIN and POLLOUT
	bool owes_wake;	       // it was woken in place of those behind it
};

// A zeroed queue needs waitq_init.
struct waitq {
	struct mutex lock; // RANK_WAITQ
	struct list entries;
	struct list readers, writers; // the exclusive entries
	bool wake_taken; // cleared by each wake; lets callbacks agree that only one acts on it
};

#define WAITQ_INIT                             \
	{                                      \
		.lock = MUTEX_INIT(RANK_WAITQ) \
	}
#define WAIT_ANY_EVENT UINT32_MAX

void waitq_init(struct waitq *queue);
// The queue must outlive the entry's stay in it.
void waitq_add(struct waitq *queue, struct wait_entry *entry);
void waitq_add_first(struct waitq *queue, struct wait_entry *entry);
// Afterwards the entry's callback is not running. Does nothing to an entry in no queue.
void waitq_remove(struct wait_entry *entry);
// Tells every entry that cares about one of `events`, but only the first exclusive reader and
// writer, unless it is an error or a hang-up.
void waitq_wake(struct waitq *queue, uint32_t events);

// Wakes only the thread that has waited longest, in a queue that has no callbacks.
void waitq_wake_first(struct waitq *queue);

// Keeps the calling thread in a queue to the end of the block.
#define WAITING_ON(queue, mask) WAITING_EXCLUSIVELY_IF(false, queue, mask)
#define WAITING_EXCLUSIVELY_IF(exclusive, queue, mask) \
	WAITING_AS_(PASTE(waiting_, __COUNTER__), exclusive, queue, mask)
#define WAITING_AS_(name, exclusive, queue, mask)                 \
	CLEANUP(waitq_remove)                                     \
	struct wait_entry name = { .events = (mask),              \
				   .waiter = waiter_current(),    \
				   .is_exclusive = (exclusive) }; \
	waitq_add(queue, &name)

// For a call that never sleeps, but ends early for a signal.
static inline bool waiter_has_signal(const struct waiter *waiter)
{
	return waiter->interrupted && (!waiter->freezing || waiter->killed);
}

// In place of deadline_after, for the timeout of a syscall that a signal ends with EINTR.
int64_t call_deadline_after(int64_t ns);
// For one that a signal ends with a short count. It skips waiter.call.done, tries the rest, and
// gives what this makes of the result. `has_more` says that it would have gone on waiting.
long call_add_progress(long result, bool has_more);
