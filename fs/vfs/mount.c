// The tree of mounts. A mount holds its children, and a namespace holds its root.
#include "fs/vfs/mount.h"

#include <poll.h>
#include <string.h>

#include "fs/vfs/internal.h"
#include "fs/vfs/notify.h"

#define ATIME_FLAGS (MS_NOATIME | MS_NODIRATIME | MS_RELATIME)

static struct mount *mount_alloc_locked(struct account *account, struct dentry *root,
					const char *source, unsigned flags)
{
	static int last_id;
	size_t size = strlen(source) + 1;
	struct mount *mount = NEW_FLEX(account, struct mount, source, size);
	if (!mount)
		return NULL;
	ref_init(&mount->ref);
	memcpy(mount->source, source, size);
	mount->root = dentry_get(root);
	mount->fs = root->inode->fs;
	mount->fs->mount_count++;
	mount->id = last_id = last_id % INT32_MAX + 1;
	mount->flags = flags & MOUNT_FLAGS;
	return mount;
}

struct mount *mount_of_dentry(struct account *account, struct dentry *root, const char *source)
{
	GUARD(&dcache_lock);
	return mount_alloc_locked(account, root, source, 0);
}

long mount_new(struct inode *root, const char *source, unsigned flags, struct mount **out)
{
	OWNED(dentry) dentry = dentry_new_root(root->fs->account, root, "");
	if (!dentry)
		return -ENOMEM;
	GUARD(&dcache_lock);
	struct mount *mount = mount_alloc_locked(root->fs->account, dentry, source, flags);
	if (!mount)
		return -ENOMEM;
	*out = mount;
	return 0;
}

// The child's reference, and its reference to the point, pass to the caller.
static struct dentry *unlink_locked(struct mount *mount)
{
	views_follow_mounts_locked();
	list_remove(&mount->parent->children, &mount->sibling_node);
	list_remove(&mount->point->mounts, &mount->point_node);
	mount->parent = NULL;
	return MOVE(mount->point);
}

// Takes a reference to the mount.
static void link_locked(struct mount *mount, const struct path *at)
{
	views_follow_mounts_locked();
	mount->parent = at->mount;
	mount->point = dentry_get(at->dentry);
	list_append(&at->mount->children, &mount->sibling_node);
	list_append(&at->dentry->mounts, &mount->point_node);
}

// Takes one child off a mount that nothing else can reach, and adds it to `dead` if that was its
// last reference. False if there is none.
static bool shed_child(struct mount *mount, struct list *dead)
{
	OWNED(dentry) point = NULL;
	DCACHE_WRITE();
	struct mount *child = LIST_FIRST_ITEM(&mount->children, struct mount, sibling_node);
	if (!child)
		return false;
	list_remove(&mount->children, &child->sibling_node);
	list_remove(&child->point->mounts, &child->point_node);
	point = MOVE(child->point);
	if (ref_put(&child->ref)) {
		list_append(dead, &child->sibling_node);
		LIST_FOR_EACH(grandchild, &child->children, struct mount, sibling_node)
			grandchild->parent = NULL;
	}
	return true;
}

static void mount_free(struct mount *mount)
{
	mutex_lock(&dcache_lock);
	bool was_last = --mount->fs->mount_count == 0;
	struct dentry *top = dentry_get(dentry_top(mount->root));
	mutex_unlock(&dcache_lock);
	if (was_last) {
		notify_unmounted(mount->fs);
		dcache_forget_filesystem(top);
	}
	dentry_put(top);
	dentry_put(mount->root);
	mem_free(mount->given_at);
	mem_free(mount);
}

// The last reference goes under the lock, since a walk there may reach a mount from its child.
static bool mount_put_is_last(struct mount *mount)
{
	int64_t count = atomic_load_explicit(&mount->ref.count, memory_order_relaxed);
	while (count > 1)
		if (atomic_compare_exchange_weak(&mount->ref.count, &count, count - 1))
			return false;
	DCACHE_WRITE();
	if (!ref_put(&mount->ref))
		return false;
	LIST_FOR_EACH(child, &mount->children, struct mount, sibling_node)
		child->parent = NULL;
	return true;
}

void mount_put(struct mount *mount)
{
	if (!mount_put_is_last(mount))
		return;
	struct list dead = { NULL, NULL };
	while (mount) {
		while (shed_child(mount, &dead))
			continue;
		mount_free(mount);
		mount = LIST_FIRST_ITEM(&dead, struct mount, sibling_node);
		if (mount)
			list_remove(&dead, &mount->sibling_node);
	}
}

void path_put(struct path *path)
{
	if (!path->mount)
		return;
	dentry_put(MOVE(path->dentry));
	mount_put(MOVE(path->mount));
}

static struct mount *mounted_on_locked(const struct path *path)
{
	LIST_FOR_EACH(mount, &path->dentry->mounts, struct mount, point_node)
		if (mount->parent == path->mount)
			return mount;
	return NULL;
}

void path_descend_locked(struct path *path)
{
	for (struct mount *mount; (mount = mounted_on_locked(path));)
		*path = mount_root(mount);
}

struct path path_topmost(const struct path *path)
{
	DCACHE_READ();
	struct path top = *path;
	path_descend_locked(&top);
	return path_get(&top);
}

static struct mount *next_beside_locked(struct mount *mount, const struct mount *top)
{
	for (; mount != top; mount = mount->parent)
		if (mount->sibling_node.next)
			return ITEM_OF(mount->sibling_node.next, struct mount, sibling_node);
	return NULL;
}

struct mount *mount_next_locked(struct mount *mount, const struct mount *top)
{
	struct mount *child = LIST_FIRST_ITEM(&mount->children, struct mount, sibling_node);
	return child ? child : next_beside_locked(mount, top);
}

static size_t tree_size_locked(struct mount *top)
{
	size_t count = 0;
	for (struct mount *mount = top; mount; mount = mount_next_locked(mount, top))
		count++;
	return count;
}

static void mount_ns_changed_locked(struct mount_ns *ns)
{
	if (!ns)
		return;
	ns->generation++;
	waitq_wake(&ns->changed, POLLPRI | POLLERR);
}

// `ns` may be NULL.
static void tree_move_to_locked(struct mount *top, struct mount_ns *ns)
{
	mount_ns_changed_locked(top->ns);
	for (struct mount *mount = top; mount; mount = mount_next_locked(mount, top)) {
		if (mount->ns)
			mount->ns->count--;
		mount->ns = ns;
		if (ns)
			ns->count++;
	}
	mount_ns_changed_locked(ns);
}

// Moves `at` on to the top of what is mounted there, and checks that `mount` fits on it.
static long find_point_locked(const struct mount *mount, struct path *at)
{
	path_descend_locked(at);
	bool is_unlinked = at->dentry->parent && !at->dentry->cached;
	if (is_unlinked || path_inode(at)->removed || !at->mount->root)
		return -ENOENT;
	return inode_is_dir(path_inode(at)) == inode_is_dir(mount->root->inode) ? 0 : -ENOTDIR;
}

long mount_attach(struct mount *mount, const struct path *at)
{
	DCACHE_WRITE();
	struct path point = *at;
	TRY(find_point_locked(mount, &point));
	struct mount_ns *ns = point.mount->ns;
	if (ns && ns->count + tree_size_locked(mount) > MOUNTS_MAX)
		return -ENOSPC;
	link_locked(mount_get(mount), &point);
	tree_move_to_locked(mount, ns);
	return 0;
}

struct tree_copy {
	struct account *account;
	unsigned added_flags;
	bool recursive;
	bool whole;	       // unbindable mounts too
	bool locks;	       // for a less privileged namespace
	struct fs_context *fs; // where to look for `root` and `cwd`; may be NULL
	struct mount *root, *cwd;
};

static struct mount *copy_one_locked(struct tree_copy *copy, const struct mount *mount,
				     struct dentry *root)
{
	struct mount *twin = mount_alloc_locked(copy->account, root, mount->source,
						mount->flags | copy->added_flags);
	if (!twin)
		return NULL;
	twin->locked = mount->locked || copy->locks;
	twin->locked_flags = mount->locked_flags | (copy->locks ? twin->flags | ATIME_FLAGS : 0);
	if (copy->fs && copy->fs->root.mount == mount)
		copy->root = twin;
	if (copy->fs && copy->fs->cwd.mount == mount)
		copy->cwd = twin;
	return twin;
}

// Sets *out even on failure, for the caller to drop without the lock.
static long copy_tree_locked(struct tree_copy *copy, const struct path *from, struct mount **out)
{
	struct mount *top = from->mount;
	struct mount *twin = *out = copy_one_locked(copy, top, from->dentry);
	if (!twin)
		return -ENOMEM;
	struct mount *original = top; // of `twin`
	for (struct mount *mount = mount_next_locked(top, top); mount;) {
		bool is_outside = mount->parent == top &&
				  !dentry_is_within_locked(mount->point, from->dentry);
		if (is_outside || !copy->recursive || (mount->unbindable && !copy->whole)) {
			// Leaving out a locked mount would uncover what it hides.
			if (!is_outside && mount->locked)
				return -EINVAL;
			mount = next_beside_locked(mount, top);
			continue;
		}
		for (; original != mount->parent; original = original->parent)
			twin = twin->parent;
		struct mount *child = copy_one_locked(copy, mount, mount->root);
		if (!child)
			return -ENOMEM;
		link_locked(child, &(struct path){ twin, mount->point });
		twin = child;
		original = mount;
		mount = mount_next_locked(mount, top);
	}
	return 0;
}

long mount_bind(struct account *account, const struct path *from, const struct path *at,
		bool recursive, unsigned added_flags)
{
	OWNED(mount) top = NULL;
	{
		struct tree_copy copy = { account, added_flags, recursive };
		DCACHE_WRITE(); // a copy is put on the lists of its mount points
		if (from->mount->unbindable)
			return -EINVAL;
		TRY(copy_tree_locked(&copy, from, &top));
		top->locked = false;
	}
	return mount_attach(top, at);
}

static bool mount_is_within_locked(const struct mount *mount, const struct mount *top)
{
	while (mount && mount != top)
		mount = mount->parent;
	return mount;
}

long mount_move(const struct path *from, const struct path *at)
{
	OWNED(dentry) old_point = NULL;
	DCACHE_WRITE();
	struct mount *mount = from->mount;
	struct path point = *at;
	if (from->dentry != mount->root || !mount->parent || mount->locked ||
	    mount->ns != at->mount->ns)
		return -EINVAL;
	long result = find_point_locked(mount, &point);
	if (result < 0)
		return result == -ENOTDIR ? -EINVAL : result;
	if (mount_is_within_locked(point.mount, mount))
		return -ELOOP;
	old_point = unlink_locked(mount);
	link_locked(mount, &point);
	mount_ns_changed_locked(mount->ns);
	return 0;
}

long mount_set_flags(struct mount *mount, unsigned flags)
{
	DCACHE_WRITE();
	unsigned old = mount->flags;
	flags &= MOUNT_FLAGS;
	if ((old ^ flags) & mount->locked_flags)
		return -EPERM;
	// An open raises the count of writers and then reads the flags. We do the reverse, so one
	// of us is sure to see the other.
	mount->flags = flags;
	if (flags & ~old & MS_RDONLY && mount->writers) {
		mount->flags = old;
		return -EBUSY;
	}
	views_follow_mounts_locked();
	mount_ns_changed_locked(mount->ns);
	return 0;
}

long mount_detach(struct mount *mount, int flags)
{
	OWNED(mount) detached = NULL;
	OWNED(dentry) point = NULL;
	DCACHE_WRITE();
	if (!mount->ns || mount->locked)
		return -EINVAL;
	// Its parent holds one reference, and the caller another.
	bool is_busy = mount->ref.count > 2 || !list_is_empty(&mount->children);
	if (!mount->parent || (is_busy && !(flags & MNT_DETACH)))
		return -EBUSY;
	if (flags & MNT_EXPIRE && !mount->expiring) {
		mount->expiring = true;
		return -EAGAIN;
	}
	tree_move_to_locked(mount, NULL);
	point = unlink_locked(mount);
	detached = mount;
	return 0;
}

long mount_check_writable(const struct mount *mount)
{
	return mount->flags & MS_RDONLY || mount->fs->read_only ? -EROFS : 0;
}

struct mount_ns *mount_ns_new(struct account *account, struct mount *root, struct user_ns *owner)
{
	struct mount_ns *ns = NEW(account, struct mount_ns);
	if (!ns)
		return NULL;
	ref_init(&ns->ref);
	waitq_init(&ns->changed);
	ns->owner = user_ns_get(owner);
	ns->root = mount_get(root);
	GUARD(&dcache_lock);
	tree_move_to_locked(root, ns);
	return ns;
}

void mount_ns_put(struct mount_ns *ns)
{
	if (!ref_put(&ns->ref))
		return;
	mutex_lock(&dcache_lock);
	tree_move_to_locked(ns->root, NULL);
	mutex_unlock(&dcache_lock);
	mount_put(ns->root);
	user_ns_put(ns->owner);
	mem_free(ns);
}

struct mount *mount_ns_find_from(struct mount_ns *ns, int64_t id)
{
	GUARD(&dcache_lock);
	struct mount *best = NULL;
	for (struct mount *mount = ns->root; mount; mount = mount_next_locked(mount, ns->root))
		if (mount->id >= id && (!best || mount->id < best->id))
			best = mount;
	return best ? mount_get(best) : NULL;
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

long mount_ns_copy(struct account *account, struct mount_ns *ns, struct user_ns *owner,
		   struct fs_context *fs, struct mount_ns **out)
{
	OWNED(mount) top = NULL;
	OWNED_PATH(root);
	OWNED_PATH(cwd);
	{
		struct tree_copy copy = { .account = account,
					  .recursive = true,
					  .whole = true,
					  .locks = owner != ns->owner,
					  .fs = fs };
		DCACHE_WRITE();
		struct path from = mount_root(ns->root);
		TRY(copy_tree_locked(&copy, &from, &top));
		if (copy.root)
			root = path_get(&(struct path){ copy.root, fs->root.dentry });
		if (copy.cwd)
			cwd = path_get(&(struct path){ copy.cwd, fs->cwd.dentry });
	}
	struct mount_ns *fresh = mount_ns_new(account, top, owner);
	if (!fresh)
		return -ENOMEM;
	if (root.mount)
		fs_context_set_root(fs, &root);
	if (cwd.mount)
		fs_context_set_cwd(fs, &cwd);
	*out = fresh;
	return 0;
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

long mount_pivot(struct fs_context *fs, const struct path *new_root, const struct path *put_old)
{
	OWNED(dentry) new_point = NULL;
	OWNED(dentry) old_point = NULL;
	DCACHE_WRITE();
	struct path root = fs->root;
	struct path grave = *put_old;
	struct mount *old = root.mount;
	struct mount *new = new_root->mount;
	TRY(find_point_locked(new->root ? new : old, &grave));
	if (!old->ns || new->ns != old->ns || new->locked)
		return -EINVAL;
	if (new == old || grave.mount == old)
		return -EBUSY;
	if (root.dentry != old->root || new_root->dentry != new->root ||
	    !mount_is_within_locked(grave.mount, new) || !mount_is_within_locked(new, old))
		return -EINVAL;

	new_point = unlink_locked(new);
	if (old->parent) {
		struct path place = { old->parent, old->point };
		old_point = unlink_locked(old);
		link_locked(new, &place);
	} else {
		old->ns->root = new;
	}
	link_locked(old, &grave);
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
