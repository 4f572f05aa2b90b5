// Published state, from which a stub answers syscalls without a crossing. This is where a task's
// life meets it. platform/stub/answers.c is the other side.
//
// It is off under ptrace and with --fast-path=off, and for a task whose every call must be seen: by
// a tracer, by --strace, or by a seccomp filter that might refuse one of GUARDED_SYSCALLS. Programs
// give the same results either way.
#pragma once

#include "sentry/task/task.h"

// Before there are tasks.
void published_turn_off(void);
bool published_is_turned_off(void);

static inline bool published_is_on(const struct task *t)
{
	return t->published.table_user.is_allowed;
}

// These are for the task's own thread, with no lock held.
void published_before_run(struct task *t);
void published_after_run(struct task *t);
void published_after_syscall(struct task *t, long result);
// Takes everything back from a stub that the task is about to give up.
void published_withdraw(struct task *t);
// When the task has run for the last time.
void published_exit(void);

// Catches up with all that the task's stub has done alone. For any thread, with no lock held.
void task_quiesce(struct task *t);
// The same for every task.
void published_quiesce_all(void);
// Takes every delegation back too, after a change that no one inode stands for.
void published_revoke_all(void);
