// A one-shot timer on any guest clock.
//
// Locking: tasks_lock covers it.
#pragma once

#include "base/timer.h"
#include "sentry/time/clock.h"

struct clock_timer {
	struct guest_clock clock;
	// Runs under tasks_lock with the timer disarmed. `now` is the clock's reading.
	void (*expired)(struct clock_timer *timer, int64_t now);
	struct task *runner; // during that call: a thread that is using the CPU clock, or NULL
	bool armed;
	int64_t expires; // on its clock

	// Its own.
	struct timer check;
	int64_t last_reading, check_interval;
	int64_t latest; // it expires then even if no thread is running
	size_t turn;
	struct list_node idle_node; // in process.idle_cpu_timers
};

// `expired` never runs inside this call.
void clock_timer_arm_locked(struct clock_timer *timer, int64_t expires);
void clock_timer_disarm_locked(struct clock_timer *timer);
// Disarms it and closes its clock. Hold no lock. Then it may be freed.
void clock_timer_destroy(struct clock_timer *timer);
