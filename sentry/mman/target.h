// The address space of another process, for one who may trace it.
#pragma once

#include "sentry/task/task.h"

// Each gives -ESRCH or -EPERM, or else the address space with its map up to date.
MUST_USE long mm_of_pid(struct task *t, struct pid *pid, bool by_fs_ids, struct mm **out);
// 0 means the caller.
MUST_USE long mm_of_number(struct task *t, pid_t number, struct mm **out);
