// Where a task's life meets the shortcuts, which let its stub answer some syscalls without a
// crossing. platform/stub/answers.c describes them all. Each function is for the task's own thread,
// with no lock held.
#pragma once

#include "base/compiler.h"

struct task;

void shortcuts_before_run(struct task *t);
// `is_plain_syscall` says that the guest stopped for a syscall, and has no tracer.
void shortcuts_after_run(struct task *t, bool is_plain_syscall);
void shortcuts_before_syscall(struct task *t);
void shortcuts_after_syscall(struct task *t);
// Takes everything back from a stub that the task is about to give up.
void shortcuts_recall(struct task *t);
// When the task has run for the last time.
void shortcuts_exit(void);
