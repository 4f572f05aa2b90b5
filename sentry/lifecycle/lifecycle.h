// What the files of sentry/lifecycle share.
#pragma once

#include "sentry/task/life.h"

// A Sentry thread for the container of `t`, claimed first so that starting a task cannot fail.
struct worker;
MUST_USE long worker_claim(const struct task *t, struct worker **out);
// Gives an unused one back.
void worker_put(struct worker *worker);
DEFINE_OWNED(worker)
// Takes the worker, and a reference to the task of its own.
void worker_start(struct worker *worker, struct task *t);
// Serves the task on the calling thread until it has exited.
void task_run(struct task *t);

// Serves an EVENT_SYSCALL from entry to exit. True if signals need a look even if none is pending.
bool syscall_handle(struct task *t, const struct event *event);
// The same for a call in a 32-bit ABI, which gets ENOSYS.
void syscall_handle_foreign(struct task *t);
// Serves a syscall again, after a freeze has cut it short.
bool syscall_resume(struct task *t);
// Runs the program that the process was launched with.
void launch_run_program(struct task *t);
// Tells those who wait for the task to leave its address space. Its stub must still be there.
void task_leave_mm(struct task *t);
// Replaces the stub and the address space, which may be NULL, and takes both references. The stub
// may be the task's own, once that has restarted.
void task_swap_mm(struct task *t, struct guest_thread *thread, struct mm *mm);
// Drops its semaphore adjustments, namespaces, directories and descriptors.
void task_release_resources(struct task *t);
void task_exit(struct task *t);
