// What a task's container uses. It is worked out when asked for, so that idling costs nothing.
#pragma once

#include "sentry/task/cgroup.h"

extern const int pressure_windows[LOAD_AVERAGES]; // in seconds

struct activity {
	size_t tasks, running;
	uint64_t forks;
	struct load load;
};
struct activity activity_measure(const struct task *t);
// Of all its tasks that ever ran.
struct usage usage_measure(const struct task *t);
// The same, once the host has been asked for their counts.
struct usage usage_count(const struct task *t);
size_t descriptors_count(const struct task *t);

// As the host counts it for the stub; zero if that has gone. It asks the gofer.
int64_t task_run_delay(struct task *task);

struct memory_use memory_measure(const struct task *t);
