// Page faults, preemptions and peak sizes, which only the host counts.
#pragma once

#include "sentry/task/task.h"

// Before the task's stub is taken from it.
void usage_leave_stub_locked(struct task *t);
// Adds a zombie's usage to its parent's, with whatever is counted later.
void usage_reap_locked(struct process *parent, struct process *child);

// These bring the counts up to date, and so may sleep.
struct usage task_usage(struct task *t);
struct usage process_usage(struct process *process);
// Of a sum that is under tasks_lock, such as a process's children_usage.
struct usage usage_when_counted(const struct usage *sum);

struct rusage usage_to_rusage(struct usage usage);
