// The link between a tracee and its tracer, which signals, exits and waits must honour.
// sentry/ptrace has the stops and the requests.
#pragma once

#include "sentry/task/task.h"

struct trace_stop {
	int code;	 // the wait status, shifted right by 8
	bool unreported; // to wait
	bool listening;	 // after PTRACE_LISTEN: still stopped, but out of the tracer's hands
	siginfo_t *info; // NULL for the group stop of a task that was not seized
	int syscall_op;	 // PTRACE_SYSCALL_INFO_*
	int signal;	 // what the tracer resumed it with
	struct task_work *work;
};

static inline bool task_is_traced(const struct task *t)
{
	return unlikely(atomic_load_explicit(&t->trace.tracer, memory_order_relaxed));
}

void ptrace_link_locked(struct task *tracee, struct task *tracer);
void ptrace_resume_locked(struct task *tracee, int signal);
void ptrace_want_trap_locked(struct task *tracee);
// The stop that `tracer` may act on, or NULL.
struct trace_stop *ptrace_stop_of_locked(const struct task *tracee, const struct task *tracer);
// Sends SIGCHLD with `code`, a CLD_ value, and wakes the tracer's waits.
void ptrace_tell_tracer_locked(struct task *t, int code, int status);

// For a thread that has exited, or the leader of a new zombie. True if its tracer is to hear of
// that, and then the parent only afterwards.
bool ptrace_holds_exit_locked(struct task *t);
// Ends the tracing of a task, if any.
void ptrace_forget_locked(struct task *tracee);
// A group stop has begun or, with `continued`, ended.
void ptrace_job_changed_locked(struct process *process, bool continued);
// The wait status that the tracer has not collected yet, or -1.
int ptrace_take_status_locked(struct task *tracee, unsigned wait_options);
