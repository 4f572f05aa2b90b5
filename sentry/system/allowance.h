// What the tasks of one container may use, and what they have used: the guest's view of its cgroup.
#pragma once

#include "sentry/system/load.h"
#include "sentry/system/machine.h"

// All is under tasks_lock.
struct allowance {
	struct limits limits; // the host enforces all but the number of tasks
	int64_t tasks;
	bool has_refused_a_task;
	uint64_t forks;
	struct usage exited_usage;

	// What load.c measured last.
	int64_t sampled_at, busy_ns;
	uint64_t loads[LOAD_AVERAGES];
	int64_t memory_expires;
	struct memory_use memory;
};

static inline struct limits limits_of(const struct task *t)
{
	GUARD(&tasks_lock);
	return t->allowance->limits;
}

// After a clone has failed: if the limit on tasks is the cause, says so once. Hold no lock.
void allowance_explain_refusal(const struct task *t);
