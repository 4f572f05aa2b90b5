// How tasks begin and end. For sentry/task and sentry/signal only.
#pragma once

#include "platform/platform.h"
#include "sentry/task/task.h"

// Under tasks_lock.
extern size_t tasks_alive;

// A task that nothing knows of yet. Until it has run, task_put drops whatever it was given.
struct task *task_new(struct account *account);
// Takes a reference to `actions`.
struct process *process_new(struct account *account, struct signal_actions *actions);
// Gives the task a pid in `ns` and makes it a thread of t->process; the leader, if that has none.
MUST_USE long task_link_locked(struct task *t, struct pid_ns *ns);
// Takes the task's pid away, and drops the reference that went with it.
void task_unlink_locked(struct task *t);
void process_set_parent_locked(struct process *process, struct process *parent);
// Either may be NULL, to leave for good.
void process_set_group_locked(struct process *process, struct pid *group);
void process_set_session_locked(struct process *process, struct pid *session);

// A Sentry thread, claimed first so that starting a task cannot fail.
struct worker;
MUST_USE long worker_claim(struct worker **out);
// Gives an unused one back.
void worker_put(struct worker *worker);
DEFINE_OWNED(worker)
// Takes the worker, and a reference to the task of its own.
void worker_start(struct worker *worker, struct task *t);
// Serves the task on the calling thread until it has exited.
void task_run(struct task *t);

void task_kill_locked(struct task *t);
// Ends every thread, unless the process is ending already.
void process_kill_locked(struct process *process, int wait_status);
// Tells those who wait for the task to leave its address space. Its stub must still be there.
void task_leave_mm(struct task *t);
// Replaces the stub and the address space, which may be NULL, and takes both references.
void task_swap_mm(struct task *t, struct guest_thread *thread, struct mm *mm);
void task_exit(struct task *t);
// Tells its tracer or, failing that, its parent.
void process_announce_zombie_locked(struct process *process);
// Forgets a zombie.
void process_reap_locked(struct process *process);

// Runs the program that the process was launched with.
void launch_run_program(struct task *t);

void usage_add(struct usage *sum, struct usage more);
