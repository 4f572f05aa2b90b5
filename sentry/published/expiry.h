// What a stub was told of the host's files holds only for one epoch (base/host_epoch.h).
#pragma once

#include "base/compiler.h"

struct task;

// The task's stub has just been told something that was true in `epoch`.
void expiry_arm(struct task *t, int64_t epoch);
// Before the task runs, since its syscall may have brought word from the host.
void expiry_check(struct task *t);
