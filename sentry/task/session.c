// Process groups and sessions.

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
		if (!member->zombie && member->origin && member->observer)
			return false; // it is a job of a shell outside
		if (!member->zombie && parent && parent->group != group &&
		    parent->session == member->session)
			return false;
	}
	return true;
}
