#include "sentry/task/pid.h"

// After wrapping round, numbers start here, as on Linux.
enum { PID_RESERVED = 300 };

struct pid_ns *pid_ns_new(struct account *account, struct pid_ns *parent, struct user_ns *owner)
{
	struct pid_ns *ns = NEW(account, struct pid_ns);
	if (!ns)
		return NULL;
	ref_init(&ns->ref);
	ns->parent = parent ? pid_ns_get(parent) : NULL;
	ns->level = parent ? parent->level + 1 : 0;
	ns->owner = user_ns_get(owner);
	return ns;
}

void pid_ns_put(struct pid_ns *ns)
{
	while (ns && ref_put(&ns->ref)) {
		struct pid_ns *parent = ns->parent;
		user_ns_put(ns->owner);
		mem_free(ns);
		ns = parent;
	}
}

void pid_put(struct pid *pid)
{
	if (!ref_put(&pid->ref))
		return;
	CHECK(!pid->numbers[0].node.height);
	pid_ns_put(pid->ns);
	mem_free(pid);
}

// Tasks, groups and sessions together use far fewer numbers than there are.
static pid_t next_free_number(struct pid_ns *ns)
{
	do
		ns->last = ns->last + 1 < PID_LIMIT ? ns->last + 1 : PID_RESERVED;
	while (tree_find(&ns->numbers, (uint64_t)ns->last));
	return ns->last;
}

struct pid *pid_new_unnumbered(struct account *account, struct pid_ns *ns)
{
	struct pid *pid = NEW_FLEX(account, struct pid, numbers, (size_t)ns->level + 1);
	if (!pid)
		return NULL;
	ref_init(&pid->ref);
	pid->ns = pid_ns_get(ns);
	waitq_init(&pid->exited);
	for (int level = 0; level <= ns->level; level++)
		pid->numbers[level].pid = pid;
	return pid;
}

long pid_new_locked(struct account *account, struct pid_ns *ns, const pid_t *chosen,
		    struct pid **out)
{
	const pid_t *next = chosen;
	for (struct pid_ns *level = ns; level; level = level->parent) {
		if (level->closed)
			return -ENOMEM;
		if (next && *next && pid_find_locked(level, *next++))
			return -EEXIST;
	}
	struct pid *pid = pid_new_unnumbered(account, ns);
	if (!pid)
		return -ENOMEM;
	for (; ns; ns = ns->parent)
		tree_insert(&ns->numbers, &pid->numbers[ns->level].node,
			    (uint64_t)(chosen && *chosen ? *chosen++ : next_free_number(ns)));
	*out = pid;
	return 0;
}

void pid_retire_locked(struct pid *pid)
{
	if (pid->task || !list_is_empty(&pid->group) || !list_is_empty(&pid->session))
		return;
	for (struct pid_ns *ns = pid->ns; ns; ns = ns->parent)
		tree_remove(&ns->numbers, &pid->numbers[ns->level].node);
}

pid_t pid_number(const struct pid *pid, const struct pid_ns *ns)
{
	for (const struct pid_ns *level = pid ? pid->ns : NULL; level; level = level->parent)
		if (level == ns)
			return (pid_t)pid->numbers[ns->level].node.key;
	return 0;
}

static struct pid *pid_of(const struct tree_node *node)
{
	return node ? container_of(node, struct pid_number, node)->pid : NULL;
}

struct pid *pid_find_locked(struct pid_ns *ns, pid_t number)
{
	return pid_of(tree_find(&ns->numbers, (uint64_t)number));
}

struct pid *pid_from_locked(struct pid_ns *ns, pid_t number)
{
	return pid_of(tree_at_least(&ns->numbers, (uint64_t)MAX(number, 0)));
}
