// The calls about process ids, process groups and sessions.

#include "sentry/syscall/handlers.h"
#include "sentry/task/life.h"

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

long sys_setpgid(struct task *t, pid_t number, pid_t group_number)
{
	if ((group_number ?: number) < 0)
		return -EINVAL;
	GUARD(&tasks_lock);
	struct task *target = number ? task_find_locked(t, number) : t->process->leader;
	if (!target)
		return -ESRCH;
	struct process *process = target->process;
	if (target != process->leader)
		return -EINVAL;
	if (process != t->process && process->parent != t->process)
		return -ESRCH;
	if (process->session != t->process->session)
		return -EPERM;
	if (process != t->process && process->has_execed)
		return -EACCES;
	struct pid *group =
		group_number ? pid_find_locked(task_pid_ns(t), group_number) : process->pid;
	const struct process *member =
		group ? LIST_FIRST_ITEM(&group->group, struct process, group_node) : NULL;
	if (process->session == process->pid ||
	    (group != process->pid && (!member || member->session != process->session)))
		return -EPERM;
	process_set_group_locked(process, group);
	return 0;
}

long sys_setsid(struct task *t)
{
	struct process *process = t->process;
	GUARD(&tasks_lock);
	if (process->session == process->pid || !list_is_empty(&process->pid->group))
		return -EPERM;
	process->terminal = NULL;
	process_set_session_locked(process, process->pid);
	process_set_group_locked(process, process->pid);
	return pid_number(process->pid, task_pid_ns(t));
}

long sys_getpgid(struct task *t, pid_t number)
{
	GUARD(&tasks_lock);
	const struct task *target = task_find_locked(t, number);
	return target ? pid_number(target->process->group, task_pid_ns(t)) : -ESRCH;
}

long sys_getpgrp(struct task *t)
{
	return sys_getpgid(t, 0);
}

long sys_getsid(struct task *t, pid_t number)
{
	GUARD(&tasks_lock);
	const struct task *target = task_find_locked(t, number);
	return target ? pid_number(target->process->session, task_pid_ns(t)) : -ESRCH;
}
