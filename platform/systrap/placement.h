// Which CPU a stub and its Sentry thread run on, where the host's scheduler chooses badly.
#pragma once

#include "platform/stub/slot.h"

struct guest_thread;

enum { TURNS_TOGETHER_MAX = 2 };

struct placement {
	unsigned counted_on;		      // 0, or one more than a CPU
	unsigned turns_apart, turns_together; // in a row: not on the stub's CPU, and on it
	unsigned turns_crowded;		      // in a row, beside another stub while a CPU had none
	unsigned turns_cramped, turns_spread; // in a row: together though a CPU is spare, and not
	unsigned tries;			      // of a spare CPU, in vain
};

void placement_init(int cpus);
// After each of the stub's turns. May move the caller, and ask the stub to move.
void placement_review(struct guest_thread *thread, struct moment now);
// The stub has gone to sleep, or away.
void placement_leave(struct placement *placement);
// Moves the calling thread to a CPU, if we may use that one, and leaves it free to move again.
void placement_move_to(unsigned cpu);

// A host that keeps waking the stub on its Sentry thread's CPU has no other that is idle.
static inline bool placement_is_shared(const struct placement *placement)
{
	return placement->turns_together == TURNS_TOGETHER_MAX;
}
