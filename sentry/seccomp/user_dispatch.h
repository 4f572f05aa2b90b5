// Syscall user dispatch: a thread has some of its own syscalls turned into SIGSYS, as Wine does
// with those of Windows programs. A clone does not inherit it, and an exec ends it.
#pragma once

#include "sentry/task/task.h"

// PR_SET_SYSCALL_USER_DISPATCH.
MUST_USE long user_dispatch_set(struct task *t, const uint64_t *args);
// For a task that has it on, before tracers and filters. True if the call is not to be served.
bool user_dispatch_takes(struct task *t, bool foreign);
