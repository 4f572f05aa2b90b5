#include "base/mutex.h"

#include "base/clock.h"
#include "base/cpu.h"
#include "base/host.h"
#include "base/lock_order.h"
#include "base/unlocked.h"

enum { UNLOCKED, LOCKED, CONTENDED };
enum { DEPTH_MAX = 64, WAKES_MAX = 8 };
// About what a sleep costs, with its wake on another CPU.
#define SPIN_TIME (10 * MICROSECOND)

static _Thread_local struct {
	int depth;
	int wake_count;
	struct wake {
		void (*run)(void *argument);
		void *argument;
	} wakes[WAKES_MAX];
	const struct mutex *held[DEPTH_MAX]; // kept only if CHECK_LOCK_ORDER
} self;

static void lock_contended(struct mutex *mutex)
{
	for (int64_t deadline = deadline_after(SPIN_TIME); clock_now() < deadline;) {
		uint32_t state = atomic_load_explicit(&mutex->state, memory_order_relaxed);
		if (state == UNLOCKED &&
		    atomic_compare_exchange_weak(&mutex->state, &state, LOCKED))
			return;
		cpu_relax();
	}
	while (atomic_exchange(&mutex->state, CONTENDED) != UNLOCKED)
		host_futex_wait(&mutex->state, CONTENDED, NEVER, false);
}

static int held_index(const struct mutex *mutex)
{
	int i = self.depth - 1;
	while (i >= 0 && self.held[i] != mutex)
		i--;
	return i;
}

void lock_order_enter(const struct mutex *mutex)
{
	if (CHECK_LOCK_ORDER) {
		CHECK(mutex->rank != RANK_NONE && self.depth < DEPTH_MAX && held_index(mutex) < 0);
		CHECK(self.depth == 0 || self.held[self.depth - 1]->rank <= mutex->rank);
		self.held[self.depth] = mutex;
	}
	self.depth++;
}

struct mutex *mutex_lock(struct mutex *mutex)
{
	lock_order_enter(mutex);
	uint32_t state = UNLOCKED;
	if (!atomic_compare_exchange_strong(&mutex->state, &state, LOCKED))
		lock_contended(mutex);
	return mutex;
}

void run_deferred_now(void)
{
	while (self.wake_count) {
		struct wake wake = self.wakes[--self.wake_count];
		wake.run(wake.argument);
	}
}

void lock_order_leave(const struct mutex *mutex)
{
	if (CHECK_LOCK_ORDER) {
		int i = held_index(mutex);
		CHECK(i >= 0);
		for (; i + 1 < self.depth; i++)
			self.held[i] = self.held[i + 1];
	}
	if (--self.depth == 0)
		run_deferred_now();
}

void mutex_unlock(struct mutex *mutex)
{
	if (atomic_exchange(&mutex->state, UNLOCKED) == CONTENDED)
		host_futex_wake(&mutex->state, false);
	lock_order_leave(mutex);
}

void mutex_assert_held(const struct mutex *mutex)
{
	if (CHECK_LOCK_ORDER)
		CHECK(held_index(mutex) >= 0);
}

bool mutex_none_held(void)
{
	return self.depth == 0;
}

void run_when_unlocked(void (*run)(void *argument), void *argument)
{
	if (self.depth == 0 || self.wake_count == WAKES_MAX)
		run(argument);
	else
		self.wakes[self.wake_count++] = (struct wake){ run, argument };
}

// The word may be freed by then: a stray futex wake is harmless, since every sleeper rechecks.
static void wake_word(void *word)
{
	host_futex_wake(word, false);
}

void wake_when_unlocked(_Atomic uint32_t *word)
{
	run_when_unlocked(wake_word, (void *)word);
}
