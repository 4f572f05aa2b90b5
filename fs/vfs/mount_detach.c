// Unmounting.
//
// Theory of operation
//
// The tree that is named goes whole. A mount in the same place on a receiver is a *candidate*, and
// goes too, with two exceptions. It stays if anything that stays is inside it, other than on its
// very root: such a mount just drops down. And a locked one goes only with its parent, since it
// would uncover what it hides. For the same reason it then stays on that parent.
#include "fs/vfs/mount_internal.h"

// mount.marks
enum {
	GOES = 1 << 0,
	CANDIDATE = 1 << 1,
	FOLLOWED = 1 << 2,     // the candidates that it leads to have been found
	HOLDS_STAYER = 1 << 3, // and those below it know
	LOCK_WEIGHED = 1 << 4,
};

static void condemn_tree_locked(struct mount *top, struct list *marked)
{
	MOUNT_TREE_FOR_EACH(mount, top) {
		mount->marks = GOES;
		list_append(marked, &mount->work_node);
	}
}

static struct mount *counterpart_locked(const struct mount *mount, struct mount *receiver)
{
	return receiver->ns ? mounted_on_locked(&(struct path){ receiver, mount->point }) : NULL;
}

static void find_candidates_locked(struct list *marked)
{
	LIST_FOR_EACH(mount, marked, struct mount, work_node) {
		if (mount->marks & FOLLOWED)
			continue;
		RECEIVER_FOR_EACH(receiver, mount->parent) {
			struct mount *twin = counterpart_locked(mount, receiver);
			if (twin && !twin->marks) {
				twin->marks = GOES | CANDIDATE;
				list_append(marked, &twin->work_node);
			}
			if (twin)
				twin->marks |= FOLLOWED;
		}
	}
}

static void spare_holders_locked(struct mount *stayer)
{
	for (struct mount *at = stayer; at->parent->marks & CANDIDATE; at = at->parent) {
		if (at->point != at->parent->root)
			at->parent->marks &= ~GOES;
		if (at->parent->marks & HOLDS_STAYER)
			return;
		at->parent->marks |= HOLDS_STAYER;
	}
}

static bool depends_on_parent(const struct mount *mount)
{
	return mount->locked &&
	       (mount->marks & (GOES | CANDIDATE | LOCK_WEIGHED)) == (GOES | CANDIDATE);
}

static void spare_locked_ones_locked(struct mount *mount)
{
	const struct mount *decider = mount;
	while (depends_on_parent(decider))
		decider = decider->parent;
	for (; mount != decider; mount = mount->parent)
		mount->marks = (mount->marks & ~GOES) | (decider->marks & GOES) | LOCK_WEIGHED;
}

static void propagate_locked(struct mount *top, struct list *marked)
{
	RECEIVER_FOR_EACH(receiver, top->parent) {
		struct mount *twin = counterpart_locked(top, receiver);
		if (twin)
			twin->locked = false;
	}
	find_candidates_locked(marked);
	LIST_FOR_EACH(mount, marked, struct mount, work_node)
		LIST_FOR_EACH(child, &mount->children, struct mount, sibling_node)
			if (!child->marks)
				spare_holders_locked(child);
	LIST_FOR_EACH(mount, marked, struct mount, work_node)
		spare_locked_ones_locked(mount);
}

// What stays on the root of a mount that goes takes the place of the lowest such below it.
static void drop_down_locked(struct mount *mount)
{
	struct path root = mount_root(mount);
	struct mount *stayer = mounted_on_locked(&root);
	if (!stayer || stayer->marks & GOES)
		return;
	while (mount->parent->marks & GOES)
		mount = mount->parent;
	struct path place = mount_place_locked(mount);
	CHECK(!ref_put(&mount_relink_locked(stayer, &place)->ref));
}

static void remove_marked_locked(struct list *marked, bool stay_connected, struct list *dropped)
{
	const struct mount_ns *told = NULL;
	LIST_FOR_EACH(mount, marked, struct mount, work_node) {
		if (!(mount->marks & GOES))
			continue;
		if (mount->ns != told)
			mount_ns_changed_locked(mount->ns);
		told = mount->ns;
		drop_down_locked(mount);
	}
	LIST_FOR_EACH(mount, marked, struct mount, work_node) {
		if (!(mount->marks & GOES))
			continue;
		group_leave_locked(mount);
		mount_join_locked(mount, NULL);
		if (mount->parent && mount->parent->marks & GOES &&
		    (stay_connected || mount->locked))
			continue;
		if (mount->parent)
			mount_unlink_locked(mount);
		list_append(dropped, &mount->sibling_node);
	}
	LIST_FOR_EACH(mount, marked, struct mount, work_node) {
		list_remove(marked, &mount->work_node);
		mount->marks = 0;
	}
}

void mount_dissolve_locked(struct mount *top, bool stays_connected, struct list *dropped)
{
	struct list marked = { NULL, NULL };
	condemn_tree_locked(top, &marked);
	remove_marked_locked(&marked, stays_connected, dropped);
}

// Each has a reference from its parent, and `mount` another from the caller.
static bool is_busy_locked(struct mount *mount)
{
	if (mount->ref.count > 2 || !list_is_empty(&mount->children))
		return true;
	RECEIVER_FOR_EACH(receiver, mount->parent) {
		struct mount *twin = counterpart_locked(mount, receiver);
		if (!twin || twin->ref.count == 1 || twin->children.first != twin->children.last)
			continue;
		struct mount *child = LIST_FIRST_ITEM(&twin->children, struct mount, sibling_node);
		if (!child || child->point == twin->root)
			return true;
	}
	return false;
}

long mount_detach(const struct mounter *by, struct mount *mount, int flags)
{
	DROPPED_MOUNTS(dropped);
	DCACHE_WRITE();
	if (mount->ns != by->ns || mount->locked)
		return -EINVAL;
	if (!mount->parent || (!(flags & MNT_DETACH) && is_busy_locked(mount)))
		return -EBUSY;
	if (flags & MNT_EXPIRE && mount->puts_to_expiry <= 0) {
		mount->puts_to_expiry = 2;	       // the caller's is no use
		views_follow_mounts_locked(mount->ns); // or a stub could use it unseen
		return -EAGAIN;
	}
	struct list marked = { NULL, NULL };
	condemn_tree_locked(mount, &marked);
	propagate_locked(mount, &marked);
	remove_marked_locked(&marked, false, &dropped);
	return 0;
}

bool dentry_is_mount_point(const struct dentry *dentry, const struct mount_ns *ns)
{
	DCACHE_READ();
	LIST_FOR_EACH(mount, &dentry->mounts, struct mount, point_node)
		if (!ns || mount->ns == ns)
			return true;
	return false;
}

void dentry_detach_mounts(struct dentry *dentry)
{
	if (likely(!dentry_is_mount_point(dentry, NULL)))
		return;
	DROPPED_MOUNTS(dropped);
	DCACHE_WRITE();
	views_follow_mounts_locked(NULL);
	for (struct mount *mount;
	     (mount = LIST_FIRST_ITEM(&dentry->mounts, struct mount, point_node));)
		mount_dissolve_locked(mount, true, &dropped);
}
