// What the tasks of one container may use, and what they have used: the guest's view of its cgroup.
#pragma once

#include "sentry/machine.h"
#include "sentry/task/task.h"

enum { LOAD_AVERAGES = 3, LOAD_SHIFT = 11 };

// In bytes, and at most a tenth of a second old.
struct memory_use {
	uint64_t anonymous, mapped_files, shared;
	uint64_t kernel; // the Sentry's heap, unmapped tmpfs files included
	uint64_t total, used, free;
};

// See sentry/system/throttle.h. What is not atomic is under tasks_lock.
struct cpu_throttle {
	struct gofer_client *gofer; // never changes
	atomic_bool is_on, is_over;
	_Atomic int64_t sentry_ns, next_look;
	int64_t gofer_ns, used_ns, looked_at;
	double credit_ns;
};

// All is under tasks_lock.
struct guest_cgroup {
	// These two never change.
	char container_id[128];
	int oom_score_adj; // of the processes that are started from outside

	struct limits limits; // the host enforces all but the number of tasks
	int64_t tasks;
	atomic_bool told_of_tasks; // for those that have no origin
	atomic_bool told_of_host_socket;
	uint64_t forks;
	struct usage exited_usage;
	struct cpu_throttle throttle;

	// What sentry/system/load.c measured last.
	int64_t sampled_at, busy_ns;
	uint64_t loads[LOAD_AVERAGES];
	int64_t memory_expires;
	struct memory_use memory;
};

static inline struct limits limits_of(const struct task *t)
{
	GUARD(&tasks_lock);
	return t->cgroup->limits;
}

// After a clone has failed: if the limit on tasks is the cause, says so once. Hold no lock.
void cgroup_explain_refusal(const struct task *t);
