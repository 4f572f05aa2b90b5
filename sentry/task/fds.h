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
