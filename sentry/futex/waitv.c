#include "sentry/futex/waitv.h"

#include <linux/futex.h>
#include <string.h>

#include "base/hash.h"
#include "sentry/mm/map.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/sleep.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/timespec.h"

// An address in an address space, or an offset in a file or in anonymous shared memory.
struct futex_key {
	uint64_t object, offset;
	uint64_t private;
};

struct wait {
	struct waiter *waiter;
	long woken_by; // an index, or -1; under the lock
	size_t count;
	struct wait_word {
		struct hash_node node;
		struct futex_key key;
		struct wait *wait;
		struct wait_word *next_moved; // during a requeue
	} words[];
};

static struct mutex lock = MUTEX_INIT(RANK_LEAF);
static struct hash_table waiting;

static struct futex_key key_of(struct mm *mm, uint64_t address, bool private)
{
	GUARD(&mm->lock);
	const struct vma *vma = private ? NULL : vma_at(mm, address);
	if (!vma || !vma->shared)
		return (struct futex_key){ (uintptr_t)mm, address, private };
	return (struct futex_key){ vma->file ? (uintptr_t)vma->file->inode : vma->shared_id,
				   vma->offset + (address - vma->start) };
}

uint32_t waitv_wake(struct task *t, gaddr word, bool private, uint32_t count)
{
	struct futex_key key = key_of(t->mm, word.raw, private);
	uint64_t hash = hash_bytes(&key, sizeof key, 0);
	uint32_t woken = 0;
	GUARD(&lock);
	HASH_FOR_EACH(item, &waiting, hash, struct wait_word, node) {
		if (woken == count || item->wait->woken_by >= 0 ||
		    memcmp(&item->key, &key, sizeof key) != 0)
			continue;
		item->wait->woken_by = item - item->wait->words;
		waiter_wake(item->wait->waiter);
		woken++;
	}
	return woken;
}

uint32_t waitv_requeue(struct task *t, gaddr from, gaddr to, bool private, uint32_t count)
{
	struct futex_key old = key_of(t->mm, from.raw, private),
			 new = key_of(t->mm, to.raw, private);
	struct wait_word *moved = NULL;
	uint32_t done = 0;
	GUARD(&lock);
	HASH_FOR_EACH(item, &waiting, hash_bytes(&old, sizeof old, 0), struct wait_word, node) {
		if (done == count || item->wait->woken_by >= 0 ||
		    memcmp(&item->key, &old, sizeof old) != 0)
			continue;
		item->next_moved = moved;
		moved = item;
		done++;
	}
	for (; moved; moved = moved->next_moved) {
		hash_remove(&waiting, &moved->node);
		moved->key = new;
		hash_insert(&waiting, &moved->node, hash_bytes(&new, sizeof new, 0));
	}
	return done;
}

// No wake is lost: a waker writes the futex word and then reads its stub's flag, while we set the
// flags and then read the word.
static void stop_stubs_waking_alone(struct task *t)
{
	GUARD(&tasks_lock);
	if (!atomic_exchange(&futex_waitv_was_used, true))
		TASK_FOR_EACH_LOCKED(task, pid_ns_first(t))
			task_publish_locked(task);
}

static void wait_join(struct task *t, struct wait *wait, const struct futex_waitv *requests)
{
	for (size_t i = 0; i < wait->count; i++) {
		struct wait_word *word = &wait->words[i];
		*word = (struct wait_word){ .key = key_of(t->mm, requests[i].uaddr,
							  requests[i].flags & FUTEX_PRIVATE_FLAG),
					    .wait = wait };
		uint64_t hash = hash_bytes(&word->key, sizeof word->key, 0);
		GUARD(&lock);
		hash_insert(&waiting, &word->node, hash);
	}
}

static long wait_leave(struct wait *wait)
{
	GUARD(&lock);
	for (size_t i = 0; i < wait->count; i++)
		hash_remove(&waiting, &wait->words[i].node);
	return wait->woken_by;
}

static bool was_woken(const struct wait *wait)
{
	GUARD(&lock);
	return wait->woken_by >= 0;
}

static long wait_sleep(struct task *t, const struct wait *wait, const struct futex_waitv *requests,
		       int64_t deadline)
{
	for (size_t i = 0; i < wait->count; i++) {
		uint32_t value;
		if (requests[i].uaddr % sizeof value)
			return -EINVAL;
		TRY(copy_in(t, &value, gaddr_of(requests[i].uaddr), sizeof value));
		if (value != requests[i].val)
			return -EAGAIN;
	}
	while (!was_woken(wait))
		TRY(task_sleep(deadline));
	return 0;
}

long sys_futex_waitv(struct task *t, gaddr array, unsigned count, unsigned flags, gaddr timeout,
		     int clock)
{
	if (flags || !count || count > FUTEX_WAITV_MAX || gaddr_is_null(array))
		return -EINVAL;
	int64_t deadline = NEVER;
	if (!gaddr_is_null(timeout)) {
		if (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME)
			return -EINVAL;
		TRY(timespec_fetch(t, timeout, &deadline));
		deadline = deadline_at(clock, deadline);
	}
	struct futex_waitv requests[FUTEX_WAITV_MAX];
	TRY(copy_in(t, requests, array, count * sizeof requests[0]));
	for (unsigned i = 0; i < count; i++)
		if ((requests[i].flags & ~FUTEX_PRIVATE_FLAG) != FUTEX_32 ||
		    requests[i].__reserved || requests[i].val > UINT32_MAX)
			return -EINVAL;
	SCRATCH struct wait *wait = NEW_FLEX(t->account, struct wait, words, count);
	if (!wait)
		return -ENOMEM;
	*wait = (struct wait){ &t->waiter, -1, count };
	stop_stubs_waking_alone(t);
	wait_join(t, wait, requests);
	long slept = wait_sleep(t, wait, requests, deadline), woken_by = wait_leave(wait);
	return woken_by >= 0 ? woken_by : slept;
}
