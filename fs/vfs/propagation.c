// Peer groups: which mounts receive from which.
#include "fs/vfs/mount_internal.h"

static int last_id;

void group_follow_locked(struct peer_group *group, struct peer_group *master)
{
	if (group->master)
		list_remove(&group->master->slaves, &group->slave_node);
	group->master = master;
	if (master)
		list_prepend(&master->slaves, &group->slave_node);
}

void group_join_locked(struct mount *mount, struct peer_group *group)
{
	mount->group = group;
	list_append(&group->members, &mount->peer_node);
}

void group_leave_locked(struct mount *mount)
{
	struct peer_group *group = MOVE(mount->group);
	if (!group)
		return;
	list_remove(&group->members, &mount->peer_node);
	if (!list_is_empty(&group->members))
		return;
	LIST_FOR_EACH(slave, &group->slaves, struct peer_group, slave_node)
		group_follow_locked(slave, group->master);
	group_follow_locked(group, NULL);
	mem_free(group);
}

long group_found_locked(struct account *account, struct mount *mount, struct peer_group *master)
{
	struct peer_group *group = NEW(account, struct peer_group);
	if (!group)
		return -ENOMEM;
	group->id = last_id = last_id % INT32_MAX + 1;
	group_follow_locked(group, master);
	group_leave_locked(mount); // if it was the last of `master`, the new group moves up
	group_join_locked(mount, group);
	return 0;
}

void group_restore_id_locked(struct peer_group *group, int id)
{
	group->id = id;
	last_id = MAX(last_id, id);
}

long group_inherit_locked(struct account *account, struct mount *twin, const struct mount *original,
			  enum kinship kinship)
{
	struct peer_group *group = original->group;
	if (!group || kinship == COPY_PRIVATE)
		return 0;
	if (kinship == COPY_ALIKE || kinship == COPY_SHARED_AS_SLAVE) {
		if (!group->is_shared)
			return group->master ? group_found_locked(account, twin, group->master) : 0;
		kinship = kinship == COPY_ALIKE ? COPY_PEER : COPY_SLAVE;
	}
	if (kinship == COPY_PEER) {
		group_join_locked(twin, group);
		return 0;
	}
	TRY(group_found_locked(account, twin, group));
	twin->group->is_shared = kinship == COPY_SHARED_SLAVE;
	return 0;
}

struct peer_group *group_next_locked(struct peer_group *group, const struct peer_group *top)
{
	if (group->slaves.first)
		return LIST_FIRST_ITEM(&group->slaves, struct peer_group, slave_node);
	for (; group != top; group = group->master)
		if (group->slave_node.next)
			return ITEM_OF(group->slave_node.next, struct peer_group, slave_node);
	return NULL;
}

struct mount *receiver_next_locked(struct mount *mount, const struct mount *sender)
{
	if (!mount_is_shared_locked(sender))
		return NULL;
	struct list_node *node = mount ? mount->peer_node.next : sender->group->members.first;
	if (node == &sender->peer_node)
		node = node->next;
	if (!node) {
		struct peer_group *next =
			group_next_locked((mount ?: sender)->group, sender->group);
		node = next ? next->members.first : NULL;
	}
	return ITEM_OF(node, struct mount, peer_node);
}

static bool is_seen_locked(const struct peer_group *group, const struct mount_ns *ns,
			   const struct path *root)
{
	LIST_FOR_EACH(member, &group->members, struct mount, peer_node)
		if (member->ns == ns && path_is_within_locked(mount_root(member), root))
			return true;
	return false;
}

struct propagation mount_propagation_locked(const struct mount *mount, const struct path *root)
{
	const struct peer_group *master = mount->group ? mount->group->master : NULL;
	struct propagation out = { .peer_group =
					   mount_is_shared_locked(mount) ? mount->group->id : 0,
				   .master = master ? master->id : 0 };
	while (master && !is_seen_locked(master, mount->ns, root))
		master = master->master;
	out.propagate_from = master ? master->id : 0;
	out.flags = ((out.peer_group ? MS_SHARED : 0) | (out.master ? MS_SLAVE : 0) |
		     (mount->unbindable ? MS_UNBINDABLE : 0))
			    ?: MS_PRIVATE;
	return out;
}

static bool is_private_locked(const struct mount *mount)
{
	return !mount->group || !(mount->group->is_shared || mount->group->master);
}

long mount_set_group(const struct mounter *by, const struct cred *cred, const struct path *from,
		     const struct path *to)
{
	DCACHE_WRITE();
	struct mount *model = from->mount, *mount = to->mount;
	for (int i = 0; i < 2; i++) {
		const struct mount_ns *ns = (i ? mount : model)->ns;
		if (!ns || !cred_capable_in(cred, ns->owner, CAP_SYS_ADMIN))
			return ns ? -EPERM : -EINVAL;
	}
	if (from->dentry != model->root || to->dentry != mount->root || model->fs != mount->fs ||
	    !dentry_is_within_locked(mount->root, model->root) || !is_private_locked(mount) ||
	    is_private_locked(model))
		return -EINVAL;
	LIST_FOR_EACH(child, &model->children, struct mount, sibling_node)
		if (child->locked && dentry_is_within_locked(child->point, mount->root))
			return -EINVAL;
	group_leave_locked(mount);
	TRY(group_inherit_locked(by->account, mount, model, COPY_ALIKE));
	mount->unbindable &= !mount_is_shared_locked(mount);
	return 0;
}
