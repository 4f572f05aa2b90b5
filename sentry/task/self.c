// Small calls about the calling thread.

#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"

long sys_getpid(struct task *t)
{
	return pid_number(t->process->pid, task_pid_ns(t));
}

long sys_gettid(struct task *t)
{
	return pid_number(t->pid, task_pid_ns(t));
}

long sys_getppid(struct task *t)
{
	GUARD(&tasks_lock);
	const struct process *parent = t->process->parent;
	return parent ? pid_number(parent->pid, task_pid_ns(t)) : 0;
}

long sys_set_tid_address(struct task *t, gaddr address)
{
	t->clear_child_tid = address;
	return sys_gettid(t);
}
