// The guest's own seccomp filters.
//
// Trust:   a guest that takes over its stub can still get the stub's answers (its ids, its signal
//          mask, futexes), whatever its filter says. They touch nothing but itself.
// Locking: task.seccomp changes under tasks_lock, and only to a filter that holds the old one, or
//          at the task's end. So the task reads it with no lock.
#pragma once

#include "sentry/task/seccomp_state.h"
#include "sentry/task/task.h"

void seccomp_inherit_locked(const struct task *parent, struct task *child);

// For a task that has a filter, about the call in its registers. False if the call must not run,
// and then the registers hold its result. `foreign` is for the 32-bit ABI.
bool seccomp_admits(struct task *t, bool foreign);
// The same for a call that a freeze has cut short, maybe while it waited for its supervisor.
bool seccomp_resume(struct task *t);
// For such a call that is not to be served again after all.
void seccomp_end_call(struct task *t);

// Gives a task that has not started its first filter, with no check of its rights.
MUST_USE long seccomp_impose(struct task *t, const struct sock_filter *code, size_t len);

// For prctl and /proc.
int seccomp_mode(const struct task *t);
size_t seccomp_filter_count(const struct task *t);
MUST_USE long seccomp_set_mode(struct task *t, uint64_t mode, gaddr program);

struct snapshot;
MUST_USE long seccomp_snapshot(struct snapshot *s, struct task *t);
// In place of the call that the task has made.
void syscall_raise_sigsys(struct task *t, bool foreign, int code, int data);
