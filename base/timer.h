// Callbacks at a monotonic time, run by one thread that starts with the first timer.
#pragma once

#include "base/clock.h"
#include "base/tree.h"

struct timer {
	// Runs with no lock held, must not block, and may arm the timer again.
	void (*fire)(struct timer *timer);
	struct tree_node node;
};

// Arms the timer, or moves it. NEVER disarms it, though a callback that has begun goes on.
void timer_set(struct timer *timer, int64_t deadline);
// Disarms it and waits for a running callback, unless that is the caller. Then it may be freed.
// Hold no lock that the callback takes.
void timer_cancel(struct timer *timer);
// While they are paused no callback runs. Hold no lock.
void timers_pause(bool paused);
