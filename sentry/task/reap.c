// Killing tasks, and reaping the zombies that processes leave.
#include <sys/wait.h>

#include "sentry/task/cgroup.h"
#include "sentry/task/life.h"
#include "sentry/task/signal.h"
#include "sentry/task/trace.h"

void task_kill_locked(struct task *t)
{
	t->waiter.killed = true;
	if (t->thread)
		guest_thread_set_unhurried(t->thread, false);
	task_interrupt_locked(t);
}

void process_kill_locked(struct process *process, int wait_status)
{
	if (process->exiting && !(wait_status == SIGKILL && process->signals.dump))
		return;
	process->wait_status = process->exiting ? process->wait_status : wait_status;
	process->exiting = true;
	process->signals.unreported_stop = 0;
	LIST_FOR_EACH(thread, &process->threads, struct task, thread_node)
		task_kill_locked(thread);
}

void task_leave_locked(struct task *t, int wait_status)
{
	t->exit_status = wait_status;
	t->leaving = true;
	t->waiter.killed = true;
	LIST_FOR_EACH(other, &t->process->threads, struct task, thread_node)
		if (!other->leaving)
			return;
	process_kill_locked(t->process, wait_status);
}

void process_reap_locked(struct process *process)
{
	OWNED(process) kept = process_get(process);
	process_set_parent_locked(process, NULL);
	process_set_group_locked(process, NULL);
	process_set_session_locked(process, NULL);
	if (process->pid->ns->init == process)
		process->pid->ns->init = NULL;
	task_unlink_locked(MOVE(process->leader));
	process_set_cgroup_locked(process, NULL);
}

void process_announce_zombie_locked(struct process *process)
{
	int status = process->wait_status;
	if (ptrace_holds_exit_locked(process->leader))
		return;
	if (process_tell_parent_locked(process, exit_code_of(status),
				       WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status)))
		process_reap_locked(process);
}
