// Process groups and sessions.

#include "sentry/syscall/handlers.h"
#include "sentry/task/life.h"

static void move_to_locked(struct pid **field, struct pid *pid, size_t list_offset,
			   struct list_node *node)
{
	OWNED(pid) old = *field;
	*field = pid ? pid_get(pid) : NULL;
	if (old)
		list_remove((struct list *)((char *)old + list_offset), node);
	if (pid)
		list_append((struct list *)((char *)pid + list_offset), node);
	if (old)
		pid_retire_locked(old);
}

void process_set_group_locked(struct process *process, struct pid *group)
{
	move_to_locked(&process->group, group, offsetof(struct pid, group), &process->group_node);
}

void process_set_session_locked(struct process *process, struct pid *session)
{
	move_to_locked(&process->session, session, offsetof(struct pid, session),
		       &process->session_node);
}

bool group_is_orphaned_locked(struct pid *group)
{
	LIST_FOR_EACH(member, &group->group, struct process, group_node) {
		const struct process *parent = member->parent;
		if (!member->zombie && parent && parent->group != group &&
		    parent->session == member->session)
			return false;
	}
	return true;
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
