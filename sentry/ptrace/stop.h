// Between a stopped tracee and its tracer.
#pragma once

#include "sentry/ptrace/ptrace.h"

struct trace_stop {
	int code;	 // the wait status, shifted right by 8
	bool unreported; // to wait
	bool listening;	 // after PTRACE_LISTEN: still stopped, but out of the tracer's hands
	siginfo_t *info; // NULL for the group stop of a task that was not seized
	int syscall_op;	 // PTRACE_SYSCALL_INFO_*
	int signal;	 // what the tracer resumed it with
	struct task_work *work;
};

void ptrace_link_locked(struct task *tracee, struct task *tracer);
void ptrace_resume_locked(struct task *tracee, int signal);
void ptrace_want_trap_locked(struct task *tracee);
// The stop that `tracer` may act on, or NULL.
struct trace_stop *ptrace_stop_of_locked(const struct task *tracee, const struct task *tracer);

// For sys_ptrace. Serves a request that needs no stopped tracee. For any other, gives the tracee.
MUST_USE long ptrace_request_begin(struct task *t, long request, pid_t pid, uint64_t address,
				   gaddr data, struct task **stopped);
// Serves the requests about a stopped tracee that are the same on every CPU. -EIO for the rest.
MUST_USE long ptrace_request(struct task *t, struct task *tracee, long request, uint64_t address,
			     gaddr data);

// Only a task's own Sentry thread can give orders to its stub, so a tracer queues work on
// the stopped tracee, as with Linux's task_work_add.
enum task_work_kind { WORK_GET_FPU, WORK_SET_FPU, WORK_WRITE };

// Waits for it. `data` is a struct fpu, or what to write. Gives the length, or -ESRCH if the tracee
// is not stopped.
MUST_USE long task_work_send(struct task *t, struct task *tracee, enum task_work_kind kind,
			     uint64_t address, void *data, size_t len);
// By the tracee: takes the stop's work, and does it or, unless `able`, fails it.
void task_work_serve_locked(struct task *t, struct trace_stop *stop, bool able);
