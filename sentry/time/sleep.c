// nanosleep and clock_nanosleep.
#include "sentry/task/sleep.h"
#include "sentry/syscall/handlers.h"
#include "sentry/time/clock_timer.h"
#include "sentry/time/timers.h"
#include "sentry/uaccess/timespec.h"

struct cpu_sleep {
	struct clock_timer timer;
	struct waiter *waiter;
	atomic_bool over;
};

static void end_cpu_sleep(struct clock_timer *timer, int64_t now)
{
	struct cpu_sleep *sleep = container_of(timer, struct cpu_sleep, timer);
	sleep->over = true;
	waiter_wake(sleep->waiter);
}

static long sleep_on_cpu_clock(struct task *t, clockid_t id, int64_t until)
{
	struct cpu_sleep sleep = { .timer.expired = end_cpu_sleep, .waiter = &t->waiter };
	TRY(guest_clock_open(t, id, CLOCK_TO_WAIT, &sleep.timer.clock));
	mutex_lock(&tasks_lock);
	clock_timer_arm_locked(&sleep.timer, until);
	mutex_unlock(&tasks_lock);
	long result = 0;
	while (!sleep.over && !result)
		result = task_sleep(NEVER);
	clock_timer_destroy(&sleep.timer);
	return result;
}

// Gives the time that is left when a signal comes, or 0.
static int64_t sleep_until(struct task *t, clockid_t id, int64_t until)
{
	GUEST_CLOCK(clock);
	TRY(guest_clock_open(t, id, CLOCK_TO_WAIT, &clock));
	long result = 0;
	for (;;) {
		int64_t left = until - TRY(guest_clock_read(&clock));
		if (left <= 0 || result == -ERESTARTSYS)
			return MAX(left, (int64_t)0);
		result = clock.process ? sleep_on_cpu_clock(t, id, until)
				       : task_sleep(deadline_at(clock.host, until));
	}
}

long resume_sleep(struct task *t, const struct restart *restart)
{
	struct restart same = *restart;
	int64_t left = TRY(sleep_until(t, (clockid_t)same.values[0], same.deadline));
	if (!left)
		return 0;
	if (!gaddr_is_null(same.address))
		TRY(timespec_store(t, same.address, left));
	t->restart = same;
	return -ERESTART_RESTARTBLOCK;
}

long sys_clock_nanosleep(struct task *t, int id, unsigned flags, gaddr request, gaddr remaining)
{
	if (id == CLOCK_THREAD_CPUTIME_ID)
		return -EOPNOTSUPP;
	bool absolute = flags & TIMER_ABSTIME;
	// Setting the time of day does not move a relative sleep.
	if (id == CLOCK_REALTIME && !absolute)
		id = CLOCK_MONOTONIC;
	GUEST_CLOCK(clock);
	TRY(guest_clock_open(t, id, CLOCK_TO_WAIT, &clock));
	int64_t ns;
	TRY(timespec_fetch(t, request, &ns));
	if (clock.thread == t)
		return -EINVAL;
	if (absolute)
		return TRY(sleep_until(t, id, ns)) ? -ERESTARTNOHAND : 0;
	struct restart sleep = { .resume = resume_sleep,
				 .deadline = time_add(TRY(guest_clock_read(&clock)), ns),
				 .address = remaining,
				 .values = { (uint64_t)id } };
	return resume_sleep(t, &sleep);
}

long sys_nanosleep(struct task *t, gaddr request, gaddr remaining)
{
	return sys_clock_nanosleep(t, CLOCK_MONOTONIC, 0, request, remaining);
}
