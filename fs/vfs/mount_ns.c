// Mount namespaces.
#include <poll.h>

#include "fs/vfs/mount_internal.h"

static struct tree by_id; // of mount_ns.id_node, without the anonymous ones
static uint64_t last_id;

void mount_ns_changed_locked(struct mount_ns *ns)
{
	views_follow_mounts_locked(ns);
	if (!ns)
		return;
	ns->generation++;
	waitq_wake(&ns->changed, POLLPRI | POLLERR);
}

void mount_join_locked(struct mount *mount, struct mount_ns *ns)
{
	if (mount->ns) {
		tree_remove(&mount->ns->mounts, &mount->ns_node);
		mount->ns->count--;
	}
	mount->ns = ns;
	if (ns) {
		tree_insert(&ns->mounts, &mount->ns_node, (uint64_t)mount->id);
		ns->count++;
	}
}

bool mounter_may_use_locked(const struct mounter *by, const struct mount *mount)
{
	const struct mount_ns *ns = mount->ns;
	return ns && (!by->ns || ns == by->ns ||
		      (ns->is_anonymous && (!ns->origin || ns->origin == by->ns->id)));
}

struct mount_ns *mount_ns_new_anonymous(struct account *account, struct mount *root,
					struct user_ns *owner, uint64_t origin)
{
	struct mount_ns *ns = NEW(account, struct mount_ns);
	if (!ns)
		return NULL;
	ref_init(&ns->ref);
	waitq_init(&ns->changed);
	ns->owner = user_ns_get(owner);
	ns->is_anonymous = true;
	ns->origin = origin;
	ns->root = root ? mount_get(root) : NULL;
	DCACHE_WRITE();
	MOUNT_TREE_FOR_EACH(mount, root)
		mount_join_locked(mount, ns);
	return ns;
}

static void take_id_locked(struct mount_ns *ns, uint64_t id)
{
	ns->is_anonymous = false;
	ns->id = id;
	last_id = MAX(last_id, id);
	tree_remove(&by_id, &ns->id_node);
	tree_insert(&by_id, &ns->id_node, id);
}

struct mount_ns *mount_ns_new(struct account *account, struct mount *root, struct user_ns *owner)
{
	struct mount_ns *ns = mount_ns_new_anonymous(account, root, owner, 0);
	GUARD(&dcache_lock);
	if (ns)
		take_id_locked(ns, last_id + 1);
	return ns;
}

void mount_ns_restore_id(struct mount_ns *ns, uint64_t id)
{
	GUARD(&dcache_lock);
	take_id_locked(ns, id);
}

void mount_ns_put(struct mount_ns *ns)
{
	if (!ref_put(&ns->ref))
		return;
	DROPPED_MOUNTS(dropped);
	{
		DCACHE_WRITE();
		tree_remove(&by_id, &ns->id_node);
		if (ns->root)
			mount_dissolve_locked(ns->root, ns->is_anonymous, &dropped);
	}
	user_ns_put(ns->owner);
	mem_free(ns);
}

struct mount_ns *mount_ns_find(uint64_t id)
{
	GUARD(&dcache_lock);
	struct mount_ns *ns = ITEM_OF(tree_find(&by_id, id), struct mount_ns, id_node);
	// One that is being copied has no root yet.
	return ns && ns->root && ref_tryget(&ns->ref) ? ns : NULL;
}

struct mount *mount_ns_find_from(struct mount_ns *ns, int64_t id)
{
	GUARD(&dcache_lock);
	struct mount *mount =
		ITEM_OF(tree_at_least(&ns->mounts, (uint64_t)id), struct mount, ns_node);
	return mount ? mount_get(mount) : NULL;
}

void mount_ns_sync(struct mount_ns *ns)
{
	for (int64_t id = 0;;) {
		OWNED(mount) mount = mount_ns_find_from(ns, id);
		if (!mount)
			return;
		if (mount_check_writable(mount) == 0)
			IGNORE(filesystem_sync(mount->fs));
		id = mount->id + 1L;
	}
}
