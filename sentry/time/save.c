// A process's timers in a snapshot. The clocks go on from where they were, so each keeps its
// expiry.
#include "sentry/task/save.h"
#include "sentry/time/process_timers.h"
#include "sentry/time/timers.h"

long clock_timer_snapshot_locked(struct snapshot *s, struct clock_timer *timer)
{
	bool armed = timer->armed;
	TRY(SNAP(s, armed, timer->expires));
	TRY(SNAP_CHECK(s, timer->expires >= 0));
	if (s->loading && armed)
		clock_timer_arm_locked(timer, timer->expires);
	return 0;
}

static long code_intervals(struct snapshot *s, struct process *process)
{
	GUARD(&tasks_lock);
	struct process_timers *timers = process_timers_locked(process);
	TRY(SNAP_CHECK(s, timers));
	for (size_t i = 0; i < ARRAY_SIZE(timers->intervals); i++) {
		struct interval_timer *timer = &timers->intervals[i];
		TRY(SNAP(s, timer->interval) ?: clock_timer_snapshot_locked(s, &timer->timer));
		TRY(SNAP_CHECK(s, timer->interval >= 0));
	}
	TRY(SNAP(s, timers->next_id));
	return SNAP_CHECK(s, timers->next_id >= 0);
}

long process_timers_snapshot(struct snapshot *s, struct process *process)
{
	if (!TRY(snapshot_flag(s, process->timers)))
		return 0;
	TRY(code_intervals(s, process));
	if (s->loading)
		process_timers_limit_changed(process);
	return posix_timers_snapshot(s, process);
}
