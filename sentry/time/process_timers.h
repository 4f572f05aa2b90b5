// What process.timers points to, from the first timer on.
//
// Locking: tasks_lock covers all of it.
#pragma once

#include "sentry/time/clock_timer.h"
#include "sentry/uaccess/timespec.h"

// A periodic timer whose signal is going nowhere fires no more often than this.
#define UNHEARD_PERIOD_MIN MILLISECOND

struct interval_timer {
	struct clock_timer timer;
	struct process *process; // weak
	int64_t interval;
	int signal;
};

struct process_timers {
	struct interval_timer intervals[ITIMER_PROF + 1];
	struct clock_timer cpu_limit;
	struct tree posix; // by id
	size_t posix_count;
	int next_id;
};

// Makes them if need be. NULL without memory, or once the process has ended.
struct process_timers *process_timers_locked(struct process *process);
// Hold no lock.
void posix_timers_delete_all(struct process *process);

struct snapshot;
// For one that has its clock.
MUST_USE long clock_timer_snapshot_locked(struct snapshot *s, struct clock_timer *timer);
MUST_USE long posix_timers_snapshot(struct snapshot *s, struct process *process);
