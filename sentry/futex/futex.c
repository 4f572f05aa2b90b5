// Futexes.
//
// Guest memory is real host memory, so a guest futex is a host futex on the same word. The host
// keeps the queues and matches shared mappings, and the stub answers most waits and wakes alone.
// For the rest, this file has the caller's own stub make the host call, and the Sentry thread waits
// for it.
//
// The stub's filter allows only waits, wakes and requeues, so the other operations are built from
// those and a compare-and-exchange that the stub also runs:
//
// - FUTEX_WAKE_OP is an exchange loop and two wakes.
// - A PI lock is a loop that claims the word or waits on it. Unlocking wakes one waiter, which
//   marks the word as contended again.
// - A requeue to a PI lock wakes those whom it would move, and each then takes the lock itself.
// - At exit, the robust list is walked, and each word that the task holds is marked and woken.
//
// Other threads can change a word for ever, so each loop is bounded or ends when the task is
// killed. futex_waitv alone waits in the Sentry: see waitv.h.
//
// Linux: a PI lock excludes like any other, but passes on no priority and is not handed over.

#include "sentry/futex/futex.h"
#include "platform/shortcuts.h"

#include <linux/futex.h>

#include "net/link/busy_poll.h"
#include "platform/platform.h"
#include "sentry/futex/waitv.h"
#include "sentry/mm/metered.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/timespec.h"

// Whether to try again. The host refuses a metered page that is not open, and another thread may
// close it again meanwhile.
static bool has_opened(struct task *t, long result, int attempt, uint64_t word, uint64_t word2)
{
	enum { ATTEMPTS = 8 }; // the fault may have another cause
	if (result != -EFAULT || attempt == ATTEMPTS)
		return false;
	bool second = word2 && mm_touch_metered(MM_CALLER(t), word2) > 0;
	return mm_touch_metered(MM_CALLER(t), word) > 0 || second;
}

static long call_host(struct task *t, const struct host_futex *futex)
{
	for (int attempt = 1;; attempt++) {
		long result = guest_thread_futex(t->thread, futex);
		if (!has_opened(t, result, attempt, futex->address, futex->address2))
			return result;
	}
}

// `flags` are FUTEX_PRIVATE_FLAG and FUTEX_CLOCK_REALTIME.
static long wait_on(struct task *t, gaddr word, int flags, uint32_t expected, uint32_t bitset,
		    int64_t deadline)
{
	busy_poll_stop();
	return call_host(t, &(struct host_futex){ word.raw, .operation = FUTEX_WAIT_BITSET | flags,
						  .value = expected, .value3 = bitset,
						  .deadline = deadline });
}

static long wake(struct task *t, gaddr word, int flags, uint32_t count, uint32_t bitset)
{
	count = (uint32_t)MAX((int)count, 1); // as on Linux
	uint32_t woken = bitset && futex_waitv_was_used
				 ? waitv_wake(t, word, flags & FUTEX_PRIVATE_FLAG, count)
				 : 0;
	struct host_futex rest = { word.raw, .operation = FUTEX_WAKE_BITSET | flags,
				   .value = count - woken, .value3 = bitset };
	return woken == count ? woken : woken + TRY(call_host(t, &rest));
}

long resume_futex_wait(struct task *t, const struct restart *wait)
{
	long result = wait_on(t, wait->address, (int)wait->values[0], (uint32_t)wait->values[1],
			      (uint32_t)wait->values[2], wait->deadline);
	if (result != -EINTR)
		return result;
	if (wait->deadline == NEVER)
		return -ERESTARTSYS;
	t->restart = *wait;
	return -ERESTART_RESTARTBLOCK;
}

static long read_word(struct task *t, gaddr word)
{
	uint32_t value;
	if (word.raw % sizeof value)
		return -EINVAL;
	TRY(copy_in(t, &value, word, sizeof value));
	return value;
}

// For retry loops, which other threads or a lying stub could keep going for ever.
static long read_word_unless_killed(struct task *t, gaddr word)
{
	return t->waiter.killed ? -EINTR : read_word(t, word);
}

// Gives whether it was still `seen`.
static long replace_word(struct task *t, gaddr word, uint32_t seen, uint32_t value)
{
	for (int attempt = 1;; attempt++) {
		long found = guest_thread_exchange(t->thread, word.raw, sizeof seen, seen, value);
		if (!has_opened(t, found, attempt, word.raw, 0))
			return TRY(found) == seen;
	}
}

static int32_t signed_12_bits(uint32_t field)
{
	return (int32_t)(field << 20) >> 20;
}

// Gives whether the old value passes the comparison.
static long operate(struct task *t, gaddr word, uint32_t encoded)
{
	unsigned operation = encoded >> 28 & 7, comparison = encoded >> 24 & 15;
	uint32_t operand = (uint32_t)signed_12_bits(encoded >> 12), old;
	if (encoded >> 28 & FUTEX_OP_OPARG_SHIFT)
		operand = 1U << (operand & 31);
	if (operation > FUTEX_OP_XOR)
		return -ENOSYS;
	for (bool done = false; !done;) {
		old = (uint32_t)TRY(read_word_unless_killed(t, word));
		const uint32_t results[] = { operand, old + operand, old | operand, old & ~operand,
					     old ^ operand };
		done = TRY(replace_word(t, word, old, results[operation]));
	}
	int32_t left = (int32_t)old, right = signed_12_bits(encoded);
	const bool passes[] = { left == right, left != right,  (left < right),
				left <= right, (left > right), left >= right };
	return comparison < ARRAY_SIZE(passes) ? passes[comparison] : -ENOSYS;
}

static long wake_op(struct task *t, gaddr word, int flags, uint32_t count, uint32_t count2,
		    gaddr word2, uint32_t encoded)
{
	bool both = TRY(operate(t, word2, encoded));
	long woken = TRY(wake(t, word, flags, count, FUTEX_BITSET_MATCH_ANY));
	return both ? woken + TRY(wake(t, word2, flags, count2, FUTEX_BITSET_MATCH_ANY)) : woken;
}

static uint32_t tid_of(const struct task *t)
{
	return (uint32_t)pid_number(t->pid, task_pid_ns(t));
}

static long claim_pi(struct task *t, gaddr word, int flags, int64_t deadline, bool only_try,
		     bool *was_woken)
{
	for (uint32_t contended = 0;; contended = FUTEX_WAITERS) {
		uint32_t seen = (uint32_t)TRY(read_word_unless_killed(t, word)),
			 owner = seen & FUTEX_TID_MASK;
		if (owner == tid_of(t))
			return -EDEADLK;
		if (!owner) {
			if (TRY(replace_word(t, word, seen, seen | contended | tid_of(t))))
				return 0;
			continue;
		}
		OWNED(task) holder = task_find(t, (pid_t)owner);
		if (!holder && TRY(read_word(t, word)) == seen)
			return -ESRCH;
		if (only_try)
			return -EAGAIN;
		if (!TRY(replace_word(t, word, seen, seen | FUTEX_WAITERS)))
			continue;
		long result = wait_on(t, word, flags, seen | FUTEX_WAITERS, FUTEX_BITSET_MATCH_ANY,
				      deadline);
		if (result < 0 && result != -EAGAIN)
			return result == -EINTR ? -ERESTARTNOINTR : result;
		*was_woken |= result == 0;
	}
}

// One that was woken and gives up may not have marked the word, so it passes the wake on.
static long lock_pi(struct task *t, gaddr word, int flags, int64_t deadline, bool only_try)
{
	bool was_woken = false;
	long result = claim_pi(t, word, flags, deadline, only_try, &was_woken);
	if (result < 0 && was_woken)
		wake(t, word, flags & FUTEX_PRIVATE_FLAG, 1, FUTEX_BITSET_MATCH_ANY);
	return result;
}

static long unlock_pi(struct task *t, gaddr word, int flags)
{
	for (;;) {
		uint32_t seen = (uint32_t)TRY(read_word_unless_killed(t, word));
		if ((seen & FUTEX_TID_MASK) != tid_of(t))
			return -EPERM;
		if (TRY(replace_word(t, word, seen, 0)))
			return MIN(wake(t, word, flags, 1, FUTEX_BITSET_MATCH_ANY), 0L);
	}
}

// The host checks the request and serves its own waiters. What is left goes to futex_waitv's.
static long requeue(struct task *t, struct host_futex futex)
{
	uint32_t done = (uint32_t)TRY(call_host(t, &futex));
	if (!futex_waitv_was_used)
		return done;
	bool private = futex.operation & FUTEX_PRIVATE_FLAG;
	if (done < futex.value)
		done += waitv_wake(t, gaddr_of(futex.address), private, futex.value - done);
	uint32_t moved = MIN(done - MIN(done, futex.value), futex.value2);
	return done + waitv_requeue(t, gaddr_of(futex.address), gaddr_of(futex.address2), private,
				    futex.value2 - moved);
}

static long wait_then_lock_pi(struct task *t, gaddr word, int flags, uint32_t expected,
			      int64_t deadline, gaddr lock)
{
	if (word.raw == lock.raw)
		return -EINVAL;
	TRY(read_word(t, lock));
	long result = wait_on(t, word, flags, expected, FUTEX_BITSET_MATCH_ANY, deadline);
	if (result < 0)
		return result == -EINTR ? -ERESTARTNOINTR : result;
	result = lock_pi(t, lock, flags, deadline, false);
	return result == -ERESTARTNOINTR ? -EAGAIN : result; // the wake has been used up
}

static long requeue_to_pi(struct task *t, struct host_futex futex)
{
	if (futex.value != 1 || (int)futex.value2 < 0 || futex.address == futex.address2)
		return -EINVAL;
	TRY(read_word(t, gaddr_of(futex.address2)));
	futex.operation = FUTEX_CMP_REQUEUE | (futex.operation & FUTEX_PRIVATE_FLAG);
	futex.value = MIN(futex.value2 + 1, (uint32_t)INT32_MAX);
	futex.value2 = 0;
	return call_host(t, &futex);
}

long sys_futex(struct task *t, gaddr word, int operation, unsigned value, gaddr timeout,
	       gaddr word2, unsigned value3)
{
	int command = operation & FUTEX_CMD_MASK, flags = operation & ~FUTEX_CMD_MASK;
	bool absolute = command == FUTEX_WAIT_BITSET || command == FUTEX_LOCK_PI ||
			command == FUTEX_LOCK_PI2 || command == FUTEX_WAIT_REQUEUE_PI;
	int64_t deadline = NEVER;
	if (command == FUTEX_WAIT)
		TRY(timeout_fetch(t, timeout, &deadline));
	else if (absolute && !gaddr_is_null(timeout))
		TRY(timespec_fetch(t, timeout, &deadline));
	if ((flags & FUTEX_CLOCK_REALTIME) && command != FUTEX_WAIT_BITSET &&
	    command != FUTEX_LOCK_PI2 && command != FUTEX_WAIT_REQUEUE_PI)
		return -ENOSYS;
	uint32_t bitset =
		command == FUTEX_WAIT || command == FUTEX_WAKE ? FUTEX_BITSET_MATCH_ANY : value3;
	switch (command) {
	case FUTEX_WAIT:
	case FUTEX_WAIT_BITSET:
		return resume_futex_wait(
			t, &(struct restart){
				   resume_futex_wait, deadline, word, { flags, value, bitset } });
	case FUTEX_WAKE:
	case FUTEX_WAKE_BITSET:
		return wake(t, word, flags, value, bitset);
	case FUTEX_REQUEUE:
	case FUTEX_CMP_REQUEUE:
	case FUTEX_CMP_REQUEUE_PI:
		return (command == FUTEX_CMP_REQUEUE_PI ? requeue_to_pi : requeue)(
			t, (struct host_futex){ word.raw, word2.raw, operation, value,
						(uint32_t)timeout.raw, value3 });
	case FUTEX_WAIT_REQUEUE_PI:
		return wait_then_lock_pi(t, word, flags, value, deadline, word2);
	case FUTEX_WAKE_OP:
		return wake_op(t, word, flags, value, (uint32_t)timeout.raw, word2, value3);
	case FUTEX_LOCK_PI:
		return lock_pi(t, word, flags | FUTEX_CLOCK_REALTIME, deadline, false);
	case FUTEX_LOCK_PI2:
	case FUTEX_TRYLOCK_PI:
		return lock_pi(t, word, flags, deadline, command == FUTEX_TRYLOCK_PI);
	case FUTEX_UNLOCK_PI:
		return unlock_pi(t, word, flags);
	default:
		return -ENOSYS;
	}
}

struct robust_head {
	gaddr next;
	uint64_t futex_offset;
	gaddr pending;
};

long sys_set_robust_list(struct task *t, gaddr head, size_t size)
{
	if (size != sizeof(struct robust_head))
		return -EINVAL;
	WRITE_ONCE(t->robust_list.raw, head.raw);
	return 0;
}

long sys_get_robust_list(struct task *t, pid_t number, gaddr head_out, gaddr size_out)
{
	uint64_t head;
	{
		GUARD(&tasks_lock);
		struct task *target = task_find_locked(t, number);
		if (!target)
			return -ESRCH;
		if (!task_may_inspect_locked(t, target, false))
			return -EPERM;
		head = target->thread ? guest_thread_answers(target->thread)->robust_list : 0;
		head = head ?: READ_ONCE(target->robust_list.raw);
	}
	TRY(copy_out(t, size_out, &(size_t){ sizeof(struct robust_head) }, sizeof(size_t)));
	return copy_out(t, head_out, &head, sizeof head);
}

// The low bit of a link marks a PI futex, which is released like the others.
static gaddr entry_of(gaddr link)
{
	return gaddr_of(link.raw & ~1UL);
}

static long release_robust(struct task *t, gaddr word, bool pending)
{
	enum { ATTEMPTS = 100 }; // others can change the word for ever
	for (int i = 0; i < ATTEMPTS; i++) {
		uint32_t seen = (uint32_t)TRY(read_word(t, word)), owner = seen & FUTEX_TID_MASK;
		if (pending && !owner) // it died between the unlock and the wake
			return wake(t, word, 0, 1, FUTEX_BITSET_MATCH_ANY);
		if (owner != tid_of(t))
			break;
		if (TRY(replace_word(t, word, seen, (seen & FUTEX_WAITERS) | FUTEX_OWNER_DIED)))
			return seen & FUTEX_WAITERS ? wake(t, word, 0, 1, FUTEX_BITSET_MATCH_ANY)
						    : 0;
	}
	return 0;
}

static long release_robust_list(struct task *t)
{
	struct robust_head head;
	TRY(copy_in(t, &head, t->robust_list, sizeof head));
	gaddr entry = entry_of(head.next), pending = entry_of(head.pending), next;
	for (int i = 0; entry.raw != t->robust_list.raw && i < ROBUST_LIST_LIMIT;
	     i++, entry = entry_of(next)) {
		long linked = copy_in(t, &next, entry, sizeof next);
		if (entry.raw != pending.raw)
			TRY(release_robust(t, gaddr_add(entry, head.futex_offset), false));
		TRY(linked);
	}
	return gaddr_is_null(pending)
		       ? 0
		       : release_robust(t, gaddr_add(pending, head.futex_offset), true);
}

void futex_leave_mm(struct task *t)
{
	if (!gaddr_is_null(t->robust_list))
		release_robust_list(t);
	if (!gaddr_is_null(t->clear_child_tid) && t->mm->ref.count > 1) {
		IGNORE(copy_out(t, t->clear_child_tid, &(uint32_t){ 0 }, sizeof(uint32_t)));
		wake(t, t->clear_child_tid, 0, 1, FUTEX_BITSET_MATCH_ANY);
	}
	WRITE_ONCE(t->robust_list.raw, 0);
	t->clear_child_tid = gaddr_of(0);
}
