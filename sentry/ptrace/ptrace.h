// Tracing guest tasks. The host's ptrace plays no part, so this works alike on both platforms.
//
// The rest of the Sentry calls the functions below where Linux has a ptrace stop. To stop, a tracee
// puts a struct trace_stop on its own stack, tells its tracer, and sleeps in its Sentry thread
// until the tracer takes the stop away. First it undoes its syscall patches, so that the tracer
// sees the program's own code. A traced task's stub answers no syscall alone.
//
// While the stop is there, the tracer may read and change the tracee's saved registers and signal
// state under tasks_lock. Each step of a request looks the stop up again, because SIGKILL can end
// it at any time. The vector registers and read-only memory can be reached only through the
// tracee's stub, so for those the tracer queues work on the tracee (task_work.c).
//
// sentry/task/trace.h has the link between the two, and sentry/arch the register sets and single
// steps.
//
// Locking: tasks_lock covers all state. A _locked function that stops drops it meanwhile.
#pragma once

#include "platform/platform.h"
#include "sentry/task/trace.h"

struct mm;

// For the calling task, if it is traced.

// False if the tracer cancelled the call, or emulates it.
bool ptrace_syscall_enter(struct task *t);
void ptrace_syscall_exit(struct task *t);
// For SECCOMP_RET_TRACE. False if no tracer wants to know.
bool ptrace_seccomp_stop(struct task *t, int data);
// Gives the signal to deliver instead, or 0.
int ptrace_signal_stop_locked(struct task *t, siginfo_t *info);
// For a group stop or trace.trap_wanted.
void ptrace_trap_locked(struct task *t);
void ptrace_handler_entered(struct task *t);

// For the calling task, traced or not.

// Gives the PTRACE_EVENT_ that the parent is to report once the child has started, or 0.
int ptrace_inherit_locked(struct task *t, struct task *child, uint64_t flags, int exit_signal);
void ptrace_clone_stop(struct task *t, int event, const struct pid *child);
// `former` is the pid that it had before.
void ptrace_exec_stop(struct task *t, const struct pid *former);
// As it begins to exit: lets its own tracees go, and stops for PTRACE_EVENT_EXIT.
void ptrace_exit(struct task *t);

// Writes to private memory that is mapped read-only, as a debugger does. The address space must be
// the caller's, or one in which it has stopped a tracee. Gives the bytes written.
size_t ptrace_force_write(struct task *t, struct mm *mm, uint64_t address, const void *data,
			  size_t len);
