// Which CPU a stub and its Sentry thread run on, where the host's scheduler chooses badly.
//
// Theory of operation
//
// With a CPU to spare, the pair is best on two CPUs, where both can spin. With none, it is best on
// one, where a crossing is a plain context switch and needs no interrupt. The host knows neither,
// so after each round trip the Sentry thread checks for three bad cases:
//
// - Split: the CPUs are full, and the two are on different ones. It moves to its stub's.
// - Crowded: the CPUs could be full, but another stub shares this one and some CPU has none. The
//   pair moves there.
// - Cramped: the two share a CPU although another seems spare. It tries that one.
//
// To move, a thread sets its affinity and clears it again at once, so the host stays free to undo
// the move. Each move that does not last doubles the wait for the next. Under a CPU quota no move
// lasts, since the host has idle CPUs to wake each side on. There the pair is pinned for HOLD_TIME,
// or until it sleeps or forks.
#pragma once

#include "platform/stub/slot.h"

struct guest_thread;

enum { TRIPS_TOGETHER_MAX = 2 };

struct placement {
	unsigned counted_on;	 // 0, or one more than a CPU
	unsigned trips_together; // in a row, on the stub's CPU
	unsigned trips_amiss;	 // in a row: split or crowded while CPUs are full
	unsigned trips_in_place;
	unsigned moves;			      // how many in a row did not last
	int64_t held_until;		      // 0 unless both are pinned
	bool fetches_stub;		      // the stub is to move here when it next runs
	unsigned trips_cramped, trips_spread; // in a row
	unsigned tries;			      // how many tries of a spare CPU have failed
};

void placement_init(int cpus);
// After each round trip. May move the caller.
void placement_review(struct guest_thread *thread, struct moment now);
// Before each. True if the stub is to move to the caller's CPU: unpin it once it has been woken.
bool placement_prepare(struct guest_thread *thread, uint16_t cpu);
// The stub has gone to sleep, or away.
void placement_leave(struct guest_thread *thread);
// Ends a pin. Call it by held_until, even while the stub is running.
void placement_release(struct guest_thread *thread);

// A host that keeps waking the stub on its Sentry thread's CPU has no other that is idle.
static inline bool placement_is_shared(const struct placement *placement)
{
	return placement->trips_together == TRIPS_TOGETHER_MAX;
}
