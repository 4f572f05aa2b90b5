// A process's interval timers, POSIX timers and CPU limit, as the rest of the Sentry sees them.
//
// Locking: call each with no lock held.
#pragma once

struct pid_ns;
struct process;
struct restart;
struct snapshot;
struct task;
struct text;

// Before the child runs. It inherits no timer, only its parent's CPU limit.
void process_timers_fork(struct process *child);
// Once the other threads have gone. Deletes POSIX timers; interval timers stay.
void process_timers_exec(struct process *process);
// By the last thread. The timers hold references to the process until then.
void process_timers_exit(struct process *process);
// After a change to RLIMIT_CPU.
void process_timers_limit_changed(struct process *process);
// By a thread that has slept, before its guest runs again. Costs one load unless a CPU timer was
// idle_timers.
void process_timers_wake(struct process *process);

// As /proc/PID/timers.
void posix_timers_show(struct process *process, const struct pid_ns *ns, struct text *out);

long process_timers_snapshot(struct snapshot *s, struct process *process);
// What restart_syscall goes on with after a relative sleep.
long resume_sleep(struct task *t, const struct restart *restart);
