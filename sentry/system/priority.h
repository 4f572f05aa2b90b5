// Who may change whose priority.
#pragma once

#include "sentry/task/task.h"

enum { NICE_MIN = -20, NICE_MAX = 19 };

static inline int nice_clamp(int nice)
{
	return MAX(MIN(nice, NICE_MAX), NICE_MIN);
}

bool priority_may_change_locked(const struct task *t, const struct task *target);
// Does the target's RLIMIT_NICE let it go down to `nice`?
bool nice_is_within_limit(const struct task *target, int nice);
// The CPU that the task is said to run on: always one that its affinity allows.
int task_cpu_locked(const struct task *t);
// A copy of that of the thread that `pid` means to `t`, or -ESRCH.
MUST_USE long scheduling_of(struct task *t, pid_t pid, struct scheduling *out);

// What a first process starts with: SCHED_OTHER, on every CPU.
void scheduling_init(struct scheduling *scheduling);
// Tells the host, for a new stub or after a change that cannot be refused.
void scheduling_apply_locked(const struct task *t);
// Takes the policy and nice value of `next`, or gives -EPERM if the host refuses them.
MUST_USE long priority_set_locked(struct task *target, const struct scheduling *next);
