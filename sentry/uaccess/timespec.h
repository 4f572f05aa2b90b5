// Times that cross between the guest's structs and our nanoseconds. All saturate at NEVER.
#pragma once

#include <sys/time.h>

#include "base/abi.h"
#include "base/clock.h"

struct task;

// Each fetch gives 0, -EFAULT or -EINVAL.
MUST_USE long timespec_fetch(struct task *t, gaddr timespec, int64_t *ns);
MUST_USE long timespec_store(struct task *t, gaddr timespec, int64_t ns);
// The deadline of a relative timeout. NULL means NEVER, and no time at all gives 0.
MUST_USE long timeout_fetch(struct task *t, gaddr timespec, int64_t *deadline);
// The same for milliseconds, where any negative count means NEVER.
int64_t deadline_of_poll(int milliseconds);
// The deadline at which a host clock, such as CLOCK_REALTIME, will read `when`.
int64_t deadline_at(clockid_t clock, int64_t when);

// What an itimerspec or an itimerval holds. A value of 0 means disarmed.
struct timer_setting {
	int64_t value, interval;
};

MUST_USE long itimerspec_fetch(struct task *t, gaddr itimerspec, struct timer_setting *out);
MUST_USE long itimerspec_store(struct task *t, gaddr itimerspec, struct timer_setting setting);

// Moves a periodic timer's expiry past `now`. Gives the number of periods that took.
int64_t expiry_forward(int64_t *expires, int64_t interval, int64_t now);

static inline bool timeval_is_valid(struct timeval time)
{
	return time.tv_sec >= 0 && time.tv_usec >= 0 && time.tv_usec < SECOND / MICROSECOND;
}

// Of a valid timeval.
static inline int64_t timeval_to_ns(struct timeval time)
{
	return timespec_to_ns((struct timespec){ time.tv_sec, time.tv_usec * MICROSECOND });
}

static inline struct timeval timeval_of(int64_t ns)
{
	return (struct timeval){ ns / SECOND, ns % SECOND / MICROSECOND };
}
