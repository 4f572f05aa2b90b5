#include "sentry/uaccess/timespec.h"

#include "base/wait.h"
#include "sentry/uaccess/copy.h"

long timespec_fetch(struct task *t, gaddr timespec, int64_t *ns)
{
	struct timespec time;
	TRY(copy_in(t, &time, timespec, sizeof time));
	if (!timespec_is_valid(time))
		return -EINVAL;
	*ns = timespec_to_ns(time);
	return 0;
}

long timespec_store(struct task *t, gaddr timespec, int64_t ns)
{
	struct timespec time = timespec_of(ns);
	return copy_out(t, timespec, &time, sizeof time);
}

long timeout_fetch(struct task *t, gaddr timespec, int64_t *deadline)
{
	int64_t ns = NEVER;
	if (!gaddr_is_null(timespec))
		TRY(timespec_fetch(t, timespec, &ns));
	*deadline = ns == NEVER || !ns ? ns : call_deadline_after(ns);
	return 0;
}

int64_t deadline_of_poll(int milliseconds)
{
	if (milliseconds <= 0)
		return milliseconds ? NEVER : 0;
	return call_deadline_after(milliseconds * MILLISECOND);
}

int64_t deadline_at(clockid_t clock, int64_t when)
{
	if (clock == CLOCK_MONOTONIC || when == NEVER)
		return when;
	// Reading the other clock first can only make the deadline late, never early.
	return deadline_after(when - clock_read(clock));
}

long itimerspec_fetch(struct task *t, gaddr itimerspec, struct timer_setting *out)
{
	struct itimerspec spec;
	TRY(copy_in(t, &spec, itimerspec, sizeof spec));
	if (!timespec_is_valid(spec.it_value) || !timespec_is_valid(spec.it_interval))
		return -EINVAL;
	out->value = timespec_to_ns(spec.it_value);
	out->interval = timespec_to_ns(spec.it_interval);
	return 0;
}

long itimerspec_store(struct task *t, gaddr itimerspec, struct timer_setting setting)
{
	struct itimerspec spec = { .it_value = timespec_of(setting.value),
				   .it_interval = timespec_of(setting.interval) };
	return copy_out(t, itimerspec, &spec, sizeof spec);
}

int64_t expiry_forward(int64_t *expires, int64_t interval, int64_t now)
{
	if (*expires > now)
		return 0;
	int64_t missed = (now - *expires) / interval;
	*expires = time_add(*expires + missed * interval, interval);
	return missed + 1;
}
