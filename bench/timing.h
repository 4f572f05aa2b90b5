// What the benchmark programs share.
#pragma once

#include <err.h>
#include <sys/wait.h>
#include <time.h>

#define EXPECT(condition) ((condition) ? (void)0 : err(1, "not true: %s", #condition))

enum { PAGE = 4096 };

static inline double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static inline void wait_for_success(pid_t child)
{
	int status;
	EXPECT(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}
