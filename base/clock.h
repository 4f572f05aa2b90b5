// Time as signed nanoseconds. The guest's clocks are the host's. A deadline is a monotonic time.
#pragma once

#include <time.h>

#include "base/compiler.h"

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX

// Saturates at NEVER.
static inline int64_t time_add(int64_t a, int64_t b)
{
	int64_t sum;
	return add_overflows(a, b, &sum) ? NEVER : sum;
}

static inline bool timespec_is_valid(struct timespec time)
{
	return time.tv_sec >= 0 && time.tv_nsec >= 0 && time.tv_nsec < SECOND;
}

static inline bool timespec_equal(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static inline bool timespec_is_after(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

// Of a valid timespec. Saturates at NEVER.
static inline int64_t timespec_to_ns(struct timespec time)
{
	int64_t ns;
	return mul_overflows(time.tv_sec, SECOND, &ns) ? NEVER : time_add(ns, time.tv_nsec);
}

static inline struct timespec timespec_of(int64_t ns)
{
	return (struct timespec){ ns / SECOND, ns % SECOND };
}

static inline int64_t clock_read(clockid_t clock)
{
	struct timespec now = { 0 };
	clock_gettime(clock, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

static inline int64_t clock_now(void)
{
	return clock_read(CLOCK_MONOTONIC);
}

static inline int64_t deadline_after(int64_t ns)
{
	return time_add(clock_now(), ns);
}
