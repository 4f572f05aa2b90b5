// Copying trees of mounts, for bind mounts, propagation and new namespaces.
#include <linux/magic.h>

#include "fs/vfs/mount_internal.h"

static long copy_one_locked(struct tree_copy *copy, const struct path *from, struct mount **out)
{
	const struct mount *mount = from->mount;
	struct mount *twin = *out = mount_alloc_locked(
		copy->account, from->dentry,
		mount->root ? mount->source : path_inode(from)->fs->ops->name, mount->flags);
	if (!twin)
		return -ENOMEM;
	twin->locked_flags = mount->locked_flags;
	twin->unbindable = mount->unbindable;
	if (copy->fs && copy->fs->root.mount == mount)
		copy->root = twin;
	if (copy->fs && copy->fs->cwd.mount == mount)
		copy->cwd = twin;
	return group_inherit_locked(copy->account, twin, mount, copy->kinship);
}

// Gives 1 if a mount on `from`, or further up, is to be copied.
static long is_taken_locked(const struct tree_copy *copy, const struct path *from,
			    const struct mount *mount)
{
	if (mount->parent == from->mount && !dentry_is_within_locked(mount->point, from->dentry))
		return 0;
	// Leaving out a locked mount would uncover what it hides.
	if (!copy->recursive)
		return mount->locked ? -EINVAL : 0;
	if (mount->unbindable && !copy->takes_unbindable)
		return mount->locked ? -EPERM : 0;
	return copy->takes_namespaces || !mount_held_ns(mount);
}

long mount_copy_tree_locked(struct tree_copy *copy, const struct path *from, struct list *made,
			    struct mount **out)
{
	struct mount *top = from->mount, *twin;
	long result = copy_one_locked(copy, from, &twin);
	if (twin)
		list_append(made, &twin->sibling_node);
	TRY(result);
	*out = twin;
	struct mount *original = top; // of `twin`
	for (struct mount *mount = mount_next_locked(top, top); mount;) {
		if (!TRY(is_taken_locked(copy, from, mount))) {
			mount = mount_next_beside_locked(mount, top);
			continue;
		}
		for (; original != mount->parent; original = original->parent)
			twin = twin->parent;
		struct path root = mount_root(mount), place = { twin, mount->point };
		result = copy_one_locked(copy, &root, &twin);
		if (twin)
			mount_link_locked(twin, &place);
		TRY(result);
		twin->locked = mount->locked;
		original = mount;
		mount = mount_next_locked(mount, top);
	}
	return 0;
}

void mount_lock_tree_locked(struct mount *top)
{
	MOUNT_TREE_FOR_EACH(mount, top) {
		mount->locked = mount != top;
		mount->locked_flags |= (mount->flags & ~MS_NOSYMFOLLOW) | MOUNT_ATIME_FLAGS;
	}
}

long mount_copy_to_bind_locked(const struct mounter *by, const struct path *from, bool recursive,
			       struct list *made, struct mount **out)
{
	// A namespace's file is in no directory, and is kept alive by binding it to one.
	bool is_namespace = path_inode(from)->fs->ops->magic == NSFS_MAGIC;
	if (from->mount->unbindable || !(is_namespace || mounter_may_use_locked(by, from->mount)))
		return -EINVAL;
	struct tree_copy copy = { by->account, COPY_ALIKE, recursive, .takes_namespaces = true };
	return mount_copy_tree_locked(&copy, from, made, out);
}

long mount_clone(const struct mounter *by, const struct path *from, bool recursive,
		 struct mount_ns **out)
{
	DROPPED_MOUNTS(made);
	struct mount *top;
	{
		DCACHE_WRITE();
		TRY(mount_copy_to_bind_locked(by, from, recursive, &made, &top));
	}
	list_remove(&made, &top->sibling_node);
	OWNED(mount) ours = top;
	struct mount_ns *ns = mount_ns_new_anonymous(by->account, top, by->ns->owner, by->ns->id);
	if (!ns)
		return -ENOMEM;
	*out = ns;
	return 0;
}

long mount_clone_layer(const struct mounter *by, const struct path *from, unsigned added_flags,
		       struct mount **out)
{
	DROPPED_MOUNTS(made);
	DCACHE_WRITE();
	if (from->mount->unbindable || !mounter_may_use_locked(by, from->mount))
		return -EINVAL;
	struct mount *top;
	TRY(mount_copy_tree_locked(&(struct tree_copy){ by->account, COPY_PRIVATE }, from, &made,
				   &top));
	list_remove(&made, &top->sibling_node);
	top->flags |= added_flags;
	*out = top;
	return 0;
}

long mount_ns_copy(struct account *account, struct mount_ns *ns, struct user_ns *owner,
		   struct fs_context *fs, struct mount_ns **out)
{
	DROPPED_MOUNTS(made);
	OWNED_PATH(root);
	OWNED_PATH(cwd);
	bool is_less_privileged = owner != ns->owner;
	struct tree_copy copy = { account, is_less_privileged ? COPY_SHARED_AS_SLAVE : COPY_ALIKE,
				  .recursive = true, .takes_unbindable = true, .fs = fs };
	// The namespace comes first, so that no mount can propagate before the copy receives.
	struct mount_ns *fresh = mount_ns_new(account, NULL, owner);
	OWNED(mount_ns) ours = fresh;
	if (!fresh)
		return -ENOMEM;
	{
		DCACHE_WRITE();
		struct path from = mount_root(ns->root);
		struct mount *top;
		TRY(mount_copy_tree_locked(&copy, &from, &made, &top));
		if (is_less_privileged)
			mount_lock_tree_locked(top);
		top->locked = is_less_privileged || ns->root->locked;
		list_remove(&made, &top->sibling_node);
		fresh->root = top;
		MOUNT_TREE_FOR_EACH(mount, top)
			mount_join_locked(mount, fresh);
		if (copy.root)
			root = path_get(&(struct path){ copy.root, fs->root.dentry });
		if (copy.cwd)
			cwd = path_get(&(struct path){ copy.cwd, fs->cwd.dentry });
	}
	if (root.mount)
		fs_context_set_root(fs, &root);
	if (cwd.mount)
		fs_context_set_cwd(fs, &cwd);
	*out = MOVE(ours);
	return 0;
}
