// Making tasks and processes, linking them into the tree, and taking them out again.
#pragma once

#include <sys/wait.h>

#include "platform/platform.h"
#include "sentry/task/task.h"

// Under tasks_lock.
extern size_t tasks_alive;

// A task that nothing refers to yet. If it never runs, task_put drops all that it was given but
// `ns` and `sem_undo`.
struct task *task_new(struct account *account);
// Takes a reference to `actions`.
struct process *process_new(struct account *account, struct signal_actions *actions);
// Gives the task a pid in `ns` and makes it a thread of t->process; the leader, if that has none.
// A process that has no cgroup yet goes to its container's root.
MUST_USE long task_link_locked(struct task *t, struct pid_ns *ns, const pid_t *chosen);
// The same with a pid that has its numbers, and no task.
MUST_USE long task_link_as_locked(struct task *t, struct pid *pid);
// Takes it out of its process's threads.
void task_mark_exited_locked(struct task *t);
// Takes the task's pid away, and drops the reference that went with it.
void task_unlink_locked(struct task *t);
// The child goes to the first of the parent's threads that is not ending.
void process_set_parent_locked(struct process *process, struct process *parent);
// Another thread of the same parent, or NULL.
void process_set_parent_thread_locked(struct process *process, struct task *thread);
// The first that is not ending, or NULL.
struct task *process_live_thread_locked(const struct process *process);
// It has stopped, continued or ended, so its parent's wait must look at it.
void process_note_change_locked(struct process *process);
// Either may be NULL, to leave for good.
void process_set_group_locked(struct process *process, struct pid *group);
void process_set_session_locked(struct process *process, struct pid *session);

// The si_code that tells of an end.
static inline int exit_code_of(int wait_status)
{
	return WIFEXITED(wait_status)	? CLD_EXITED
	       : WCOREDUMP(wait_status) ? CLD_DUMPED
					: CLD_KILLED;
}

// The wait status that it has ended with, or is about to.
int task_exit_status_locked(const struct task *t);
// Ends the calling thread alone. The last one to do so fixes its process's status.
void task_leave_locked(struct task *t, int wait_status);
void task_kill_locked(struct task *t);
// Ends every thread, unless the process is ending already. SIGKILL also cuts a core dump short.
void process_kill_locked(struct process *process, int wait_status);
// Tells its tracer or, failing that, its parent.
void process_announce_zombie_locked(struct process *process);
// Forgets a zombie.
void process_reap_locked(struct process *process);

void usage_add(struct usage *sum, struct usage more);
