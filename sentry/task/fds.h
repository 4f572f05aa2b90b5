// A task's use of its descriptor table, under its RLIMIT_NOFILE.
#pragma once

#include "sentry/fd/fdtable.h"
#include "sentry/task/task.h"

// Each borrows the file, and gives the lowest free descriptor.
MUST_USE long fd_install(struct task *t, struct file *file, bool close_on_exec);
MUST_USE long fd_install_from(struct task *t, int lowest, struct file *file, bool close_on_exec);
// Takes a number for fd_commit.
MUST_USE long fd_reserve(struct task *t, int lowest);
// Gives the task a table of its own, if it shares one.
MUST_USE long fdtable_unshare(struct task *t);

// These two are for the calling task, and the mirror of its table (sentry/fd/mirror.h).
static inline bool task_uses_mirror(const struct task *t)
{
	return t->published.uses_mirror;
}

void task_leave_mirror(struct task *t);
// For any thread. A reference, or NULL.
struct mirror *task_mirror(struct task *t);
// For any thread, when the task's rights change: what its stub has done counts under the old ones.
void task_stop_mirror(struct task *t);
