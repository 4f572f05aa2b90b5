// Which CPU a stub and its Sentry thread run on, where the host's scheduler chooses badly.
#pragma once

#include "platform/stub/slot.h"

struct guest_thread;

enum { TURNS_TOGETHER_MAX = 2 };

struct placement {
	unsigned counted_on;	 // 0, or one more than a CPU
	unsigned turns_together; // in a row, on the stub's CPU
	unsigned turns_amiss;	 // in a row: split or crowded while CPUs are full
	unsigned turns_in_place;
	unsigned moves;			      // that did not last
	int64_t held_until;		      // 0 unless both are pinned
	bool fetches_stub;		      // at its next turn
	unsigned turns_cramped, turns_spread; // in a row: together though a CPU is spare, and not
	unsigned tries;			      // of a spare CPU, in vain
};

void placement_init(int cpus);
// After each of the stub's turns. May move the caller.
void placement_review(struct guest_thread *thread, struct moment now);
// Before each. True if the stub is to move to the caller's CPU: unpin it once it has been woken.
bool placement_prepare(struct guest_thread *thread, uint16_t cpu);
// The stub has gone to sleep, or away.
void placement_leave(struct guest_thread *thread);
// Due by held_until, even in the middle of a turn.
void placement_release(struct guest_thread *thread);

// A host that keeps waking the stub on its Sentry thread's CPU has no other that is idle.
static inline bool placement_is_shared(const struct placement *placement)
{
	return placement->turns_together == TURNS_TOGETHER_MAX;
}
