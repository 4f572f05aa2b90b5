// From a trapped syscall to its handler.
#pragma once

#include "base/compiler.h"

struct task;

// What the stub copies ahead for each syscall, for platform_spawn.
const struct prefetch_table *syscall_prefetch_table(void);
// Logs the syscalls that `filter` names, or all if it is NULL. Call it before the first task
// starts.
void syscall_trace_enable(const char *filter);
// Gives NULL, or where the filter has a word that means no syscall.
const char *syscall_trace_check(const char *filter);
bool syscall_trace_is_enabled(void);

// Runs the call in t->regs and gives its result.
long syscall_dispatch(struct task *t);
