// Between a stopped tracee and its tracer.
#pragma once

#include "sentry/ptrace/ptrace.h"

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
