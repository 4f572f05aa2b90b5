// What the rest of the Sentry needs of io_uring. ring.h has the theory.
#pragma once

#include "base/snapshot.h"
#include "sentry/task/task.h"

// Each is for the calling task, if it has `issuers`.

// On the way back to the guest: goes on with the requests that have been woken. False if none.
bool uring_run_woken(struct task *t);
// At an exec or the task's end, while it has its stub: cancels its requests, or leaves them to
// another task.
void uring_leave(struct task *t);

extern const struct snapshot_kind uring_kind;
// The rings that a task has registered. Its requests are saved with their rings.
MUST_USE long uring_task_snapshot(struct snapshot *s, struct task *t);
