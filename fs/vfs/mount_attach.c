// Putting a tree of mounts in a place: new mounts, bind mounts, moves and pivot_root.
#include "fs/vfs/mount_internal.h"
#include "fs/vfs/notify.h"

static bool is_gone_locked(const struct path *at)
{
	return (at->dentry->parent && !at->dentry->cached) || path_inode(at)->removed;
}

// Moves `at` on to the top of what is mounted there.
static long find_place_locked(struct path *at)
{
	path_descend_locked(at);
	return is_gone_locked(at) || !at->mount->ns ? -ENOENT : 0;
}

static bool is_ours_locked(const struct mounter *by, const struct mount *mount)
{
	return mount->ns && (!by->ns || mount->ns == by->ns);
}

static bool fits_on(const struct mount *mount, const struct path *at)
{
	return inode_is_dir(path_inode(at)) == inode_is_dir(mount->root->inode);
}

// A namespace that held its own file, or an older one's, could keep itself alive.
static bool would_loop(const struct mount_ns *held, const struct mount_ns *ns)
{
	return held && ns && held->id <= ns->id;
}

static long count_coming_locked(struct mount_ns *ns, size_t count)
{
	ns->coming_count += count;
	return ns->count + ns->coming_count > MOUNTS_MAX ? -ENOSPC : 0;
}

// Makes a copy of `top` for each member of `group` that is to get one.
static long copy_for_group_locked(struct account *account, struct peer_group *group,
				  struct mount *top, const struct path *at, struct list *copies)
{
	bool has_peer = group == at->mount->group;
	group->model = has_peer ? top : group->master->model;
	LIST_FOR_EACH(member, &group->members, struct mount, peer_node) {
		if (member == at->mount || !member->ns || member->ns->is_anonymous ||
		    !dentry_is_within_locked(at->dentry, member->root))
			continue;
		if (mount_held_ns(top))
			return -EINVAL;
		enum kinship as_slave = group->is_shared ? COPY_SHARED_SLAVE : COPY_SLAVE;
		struct tree_copy copy = { account, has_peer ? COPY_PEER : as_slave, true };
		struct path from = mount_root(group->model);
		TRY(mount_copy_tree_locked(&copy, &from, copies, &group->model));
		group->model->receiver = member;
		has_peer = true;
		TRY(count_coming_locked(member->ns, mount_tree_size_locked(group->model)));
	}
	return 0;
}

static long prepare_locked(struct account *account, struct mount *top, const struct path *at,
			   struct list *copies)
{
	if (top->ns != at->mount->ns)
		TRY(count_coming_locked(at->mount->ns, mount_tree_size_locked(top)));
	if (!mount_is_shared_locked(at->mount))
		return 0;
	MOUNT_TREE_FOR_EACH(mount, top)
		TRY(mount->group ? 0 : group_found_locked(account, mount, NULL));
	struct peer_group *first = at->mount->group;
	for (struct peer_group *group = first; group; group = group_next_locked(group, first))
		TRY(copy_for_group_locked(account, group, top, at, copies));
	return 0;
}

// Takes a reference. A mount that has the place already goes on top of the new one.
static void place_locked(struct mount *top, const struct path *at)
{
	struct mount_ns *ns = at->mount->ns;
	struct mount *covering = mounted_on_locked(at);
	MOUNT_TREE_FOR_EACH(mount, top)
		mount_join_locked(mount, ns);
	mount_link_locked(top, at);
	if (covering) {
		struct path summit = mount_root(top);
		path_descend_locked(&summit);
		CHECK(!ref_put(&mount_relink_locked(covering, &summit)->ref));
	}
	mount_ns_changed_locked(ns);
}

// What a change lets go of, after the lock.
struct leavings {
	struct list mounts;
	struct dentry *point;
};

static void leavings_drop(struct leavings *leavings)
{
	mounts_drop(&leavings->mounts);
	dentry_put(leavings->point);
}
#define LEAVINGS(name) CLEANUP(leavings_drop) struct leavings name = { .point = NULL }

// `top` is borrowed. It is new, or moves from where it is.
static long attach_locked(struct account *account, struct mount *top, const struct path *at,
			  struct leavings *left)
{
	struct mount_ns *ns = at->mount->ns;
	struct list *copies = &left->mounts;
	if (is_gone_locked(&(struct path){ top, top->root }))
		return -ENOENT;
	long result = prepare_locked(account, top, at, copies);
	ns->coming_count = 0;
	LIST_FOR_EACH(copy, copies, struct mount, sibling_node)
		if (copy->receiver)
			copy->receiver->ns->coming_count = 0;
	TRY(result);
	if (mount_is_shared_locked(at->mount))
		MOUNT_TREE_FOR_EACH(mount, top) {
			mount->group->is_shared = true;
			mount->unbindable = false;
		}
	if (top->parent) {
		mount_unlink_locked(top);
		left->point = MOVE(top->point);
	} else if (top->ns) {
		top->ns->root = NULL;
	} else {
		mount_get(top);
	}
	top->puts_to_expiry = 0;
	place_locked(top, at);
	LIST_FOR_EACH(copy, copies, struct mount, sibling_node) {
		list_remove(copies, &copy->sibling_node);
		if (copy->receiver->ns->owner != ns->owner)
			mount_lock_tree_locked(copy);
		place_locked(copy, &(struct path){ MOVE(copy->receiver), at->dentry });
	}
	return 0;
}

long mount_add(const struct mounter *by, struct mount *mount, const struct path *at)
{
	LEAVINGS(left);
	DCACHE_WRITE();
	struct path place = *at;
	TRY(find_place_locked(&place));
	if (!is_ours_locked(by, place.mount))
		return -EINVAL;
	if (by->ns && place.mount->fs == mount->fs && place.dentry == place.mount->root)
		return -EBUSY;
	return fits_on(mount, &place) ? attach_locked(by->account, mount, &place, &left) : -ENOTDIR;
}

static long check_namespaces_locked(struct mount *top, const struct mount_ns *ns)
{
	MOUNT_TREE_FOR_EACH(mount, top)
		if (would_loop(mount_held_ns(mount), ns))
			return -ELOOP;
	return 0;
}

long mount_bind(const struct mounter *by, const struct path *from, const struct path *at,
		bool recursive, unsigned added_flags)
{
	struct inode *shown = path_inode(from);
	if (shown->ops->mount_ns && would_loop(shown->ops->mount_ns(shown), by->ns))
		return -EINVAL;
	OWNED(mount) ours = NULL;
	LEAVINGS(left);
	DCACHE_WRITE();
	struct path place = *at;
	TRY(find_place_locked(&place));
	if (!is_ours_locked(by, place.mount))
		return -EINVAL;
	struct mount *top;
	TRY(mount_copy_to_bind_locked(by, from, recursive, &left.mounts, &top));
	list_remove(&left.mounts, &top->sibling_node);
	ours = top;
	TRY(check_namespaces_locked(top, by->ns));
	MOUNT_TREE_FOR_EACH(mount, top)
		mount->flags |= added_flags;
	return fits_on(top, &place) ? attach_locked(by->account, top, &place, &left) : -ENOTDIR;
}

// Whether a mount at `place` would propagate on to the root of `mount`.
static bool would_be_covered_locked(const struct mount *mount, const struct path *place)
{
	const struct peer_group *group = mount->group;
	while (group && group != place->mount->group)
		group = group->master;
	return group && group->is_shared && mount->root == place->dentry;
}

// Moves `place` from the root of a mount to what that covers.
static long go_beneath_locked(struct mount *moved, struct path *place, const struct path *root)
{
	const struct mount *above = place->mount;
	struct path moved_root = mount_root(moved);
	if (!above->parent || above->locked || above == root->mount ||
	    mounted_on_locked(&moved_root) || mount_is_within_locked(moved, above))
		return -EINVAL;
	*place = mount_place_locked(above);
	return would_be_covered_locked(above, place) ||
			       (moved->parent && would_be_covered_locked(moved, place))
		       ? -EINVAL
		       : 0;
}

static bool may_move_locked(const struct mounter *by, const struct mount *mount,
			    const struct mount *to)
{
	if (is_ours_locked(by, mount))
		return mount->parent && !mount->locked && !mount_is_shared_locked(mount->parent) &&
		       is_ours_locked(by, to);
	return mount->ns && mount->ns->is_anonymous && !mount->parent && mount->ns != to->ns &&
	       mounter_may_use_locked(by, to);
}

long mount_move(const struct mounter *by, const struct path *from, const struct path *at,
		const struct path *root)
{
	LEAVINGS(left);
	DCACHE_WRITE();
	struct mount *top = from->mount;
	struct path place = *at;
	if (from->dentry != top->root || !fits_on(top, at) ||
	    (root && at->dentry != at->mount->root))
		return -EINVAL;
	TRY(find_place_locked(&place));
	if (!may_move_locked(by, top, place.mount))
		return -EINVAL;
	TRY(root ? go_beneath_locked(top, &place, root) : 0);
	if (mount_is_shared_locked(place.mount))
		MOUNT_TREE_FOR_EACH(mount, top)
			if (mount->unbindable)
				return -EINVAL;
	TRY(check_namespaces_locked(top, by->ns));
	if (mount_is_within_locked(place.mount, top))
		return -ELOOP;
	return attach_locked(by->account, top, &place, &left);
}

// The old root stays attached, so no reference dropped here is its last.
static void replace_root_locked(struct path *place, const struct path *old, const struct path *new)
{
	if (!path_equal(place, old))
		return;
	CHECK(!ref_put(&old->mount->ref) && !ref_put(&old->dentry->ref));
	path_inode(old)->holders--;
	notify_hold(path_inode(new));
	*place = path_get(new);
}

static long check_pivot_locked(const struct mounter *by, const struct path *root,
			       const struct path *new_root, const struct path *grave)
{
	const struct mount *old = root->mount, *new = new_root->mount;
	if (mount_is_shared_locked(grave->mount) || mount_is_shared_locked(new->parent) ||
	    mount_is_shared_locked(old->parent) || !is_ours_locked(by, old) ||
	    !is_ours_locked(by, new) || new->locked)
		return -EINVAL;
	if (is_gone_locked(new_root))
		return -ENOENT;
	if (new == old || grave->mount == old)
		return -EBUSY;
	return root->dentry == old->root &&
			       new_root->dentry ==
				       new->root &&path_is_within_locked(*grave, new_root) &&
			       path_is_within_locked(*new_root, root)
		       ? 0
		       : -EINVAL;
}

long mount_pivot(const struct mounter *by, struct fs_context *fs, const struct path *new_root,
		 const struct path *put_old)
{
	OWNED(dentry) new_point = NULL;
	OWNED(dentry) old_point = NULL;
	DCACHE_WRITE();
	struct path root = fs->root;
	struct path grave = *put_old;
	struct mount *old = root.mount;
	struct mount *new = new_root->mount;
	TRY(find_place_locked(&grave));
	TRY(check_pivot_locked(by, &root, new_root, &grave));
	mount_unlink_locked(new);
	new_point = MOVE(new->point);
	if (old->parent) {
		struct path place = mount_place_locked(old);
		old_point = mount_relink_locked(old, &grave);
		mount_link_locked(new, &place);
	} else {
		old->ns->root = new;
		mount_link_locked(old, &grave);
	}
	SWAP(old->locked, new->locked);
	views_leave_root_locked(&root);
	views_forget_cwds_locked();
	LIST_FOR_EACH(context, &fs_contexts, struct fs_context, node) {
		replace_root_locked(&context->root, &root, new_root);
		replace_root_locked(&context->cwd, &root, new_root);
	}
	mount_ns_changed_locked(new->ns);
	return 0;
}
