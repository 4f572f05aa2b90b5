// Making and freeing mounts, and their links to each other.
#include <string.h>

#include "fs/vfs/mount_internal.h"
#include "fs/vfs/notify.h"

static struct hash_table by_place; // of mount.place_node
static int last_id;

struct mount *mount_alloc_locked(struct account *account, struct dentry *root, const char *source,
				 unsigned flags)
{
	size_t size = strlen(source) + 1;
	struct mount *mount = NEW_FLEX(account, struct mount, source, size);
	if (!mount)
		return NULL;
	ref_init(&mount->ref);
	memcpy(mount->source, source, size);
	mount->root = dentry_get(root);
	mount->fs = root->inode->fs;
	list_append(&mount->fs->mounts, &mount->fs_node);
	mount->id = last_id = last_id % INT32_MAX + 1;
	mount->flags = flags & MOUNT_FLAGS;
	return mount;
}

void mount_restore_id_locked(struct mount *mount, int id)
{
	mount->id = id;
	last_id = MAX(last_id, id);
	mount_join_locked(mount, mount->ns);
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

long mount_new_requested(const struct mount_request *request, struct inode *root,
			 const char *source, unsigned flags, struct mount **out)
{
	TRY(mount_new(root, source, flags, out));
	struct filesystem *fs = root->fs;
	GUARD(&dcache_lock);
	if (fs->mounts.first != fs->mounts.last) // it was there already
		return 0;
	fs->owner = fs->owner ?: user_ns_get(request->cred->user_ns);
	if (request->is_read_only && !fs->read_only)
		fs->read_only = fs->is_read_only_by_choice = true;
	return 0;
}

static uint64_t place_hash(const struct path *place)
{
	return hash_bytes(place, sizeof *place, 0);
}

void mount_link_locked(struct mount *mount, const struct path *at)
{
	mount->parent = at->mount;
	mount->point = dentry_get(at->dentry);
	list_append(&at->mount->children, &mount->sibling_node);
	list_append(&at->dentry->mounts, &mount->point_node);
	hash_insert(&by_place, &mount->place_node, place_hash(at));
}

void mount_unlink_locked(struct mount *mount)
{
	list_remove(&mount->parent->children, &mount->sibling_node);
	list_remove(&mount->point->mounts, &mount->point_node);
	hash_remove(&by_place, &mount->place_node);
	mount->parent = NULL;
}

struct dentry *mount_relink_locked(struct mount *mount, const struct path *at)
{
	struct dentry *old_point = mount->point;
	mount_unlink_locked(mount);
	mount_link_locked(mount, at);
	return old_point;
}

void mounts_drop(struct list *dropped)
{
	LIST_FOR_EACH(mount, dropped, struct mount, sibling_node) {
		list_remove(dropped, &mount->sibling_node);
		dentry_put(MOVE(mount->point));
		mount_put(mount);
	}
}

// The last reference goes under the lock, since a walk there may reach a mount from its child.
static bool mount_put_is_last(struct mount *mount, struct list *orphans)
{
	int64_t count = atomic_load_explicit(&mount->ref.count, memory_order_relaxed);
	while (count > 1)
		if (atomic_compare_exchange_weak(&mount->ref.count, &count, count - 1))
			return false;
	DCACHE_WRITE();
	if (!ref_put(&mount->ref))
		return false;
	group_leave_locked(mount);
	LIST_FOR_EACH(child, &mount->children, struct mount, sibling_node) {
		mount_unlink_locked(child);
		list_append(orphans, &child->sibling_node);
	}
	return true;
}

static void mount_free(struct mount *mount)
{
	mutex_lock(&dcache_lock);
	list_remove(&mount->fs->mounts, &mount->fs_node);
	bool was_last = list_is_empty(&mount->fs->mounts);
	if (was_last && mount->fs->is_read_only_by_choice)
		mount->fs->read_only = mount->fs->is_read_only_by_choice = false;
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

// A tree, or a chain of namespaces that each hold the next one's file, can be too deep to free by
// recursion. So the outermost call frees all.
void mount_put(struct mount *mount)
{
	static _Thread_local struct list orphans, dead;
	static _Thread_local bool freeing;
	if (unlikely(mount->puts_to_expiry > 0))
		mount->puts_to_expiry--;
	if (!mount_put_is_last(mount, &orphans))
		return;
	list_append(&dead, &mount->sibling_node);
	if (freeing)
		return;
	freeing = true;
	while ((mount = LIST_FIRST_ITEM(&dead, struct mount, sibling_node))) {
		list_remove(&dead, &mount->sibling_node);
		mount_free(mount);
		while ((mount = LIST_FIRST_ITEM(&orphans, struct mount, sibling_node))) {
			list_remove(&orphans, &mount->sibling_node);
			dentry_put(MOVE(mount->point));
			mount_put(mount);
		}
	}
	freeing = false;
}

void path_put(struct path *path)
{
	if (!path->mount)
		return;
	dentry_put(MOVE(path->dentry));
	mount_put(MOVE(path->mount));
}

struct mount *mounted_on_locked(const struct path *path)
{
	struct mount *first = LIST_FIRST_ITEM(&path->dentry->mounts, struct mount, point_node);
	if (!first || first->parent == path->mount)
		return first;
	HASH_FOR_EACH(mount, &by_place, place_hash(path), struct mount, place_node)
		if (mount->parent == path->mount && mount->point == path->dentry)
			return mount;
	return NULL;
}

void path_descend_locked(struct path *path)
{
	for (struct mount *mount; (mount = mounted_on_locked(path));)
		*path = mount_root(mount);
}

void path_descend(struct path *path)
{
	OWNED_PATH(old);
	DCACHE_READ();
	struct path top = *path;
	path_descend_locked(&top);
	if (path_equal(&top, path))
		return;
	old = *path;
	*path = path_get(&top);
}

struct mount *mount_next_beside_locked(struct mount *mount, const struct mount *top)
{
	for (; mount != top; mount = mount->parent)
		if (mount->sibling_node.next)
			return ITEM_OF(mount->sibling_node.next, struct mount, sibling_node);
	return NULL;
}

struct mount *mount_next_locked(struct mount *mount, const struct mount *top)
{
	struct mount *child = LIST_FIRST_ITEM(&mount->children, struct mount, sibling_node);
	return child ? child : mount_next_beside_locked(mount, top);
}

size_t mount_tree_size_locked(struct mount *top)
{
	size_t count = 0;
	MOUNT_TREE_FOR_EACH(mount, top)
		count++;
	return count;
}

bool mount_is_within_locked(const struct mount *mount, const struct mount *top)
{
	while (mount && mount != top)
		mount = mount->parent;
	return mount;
}

struct mount_ns *mount_held_ns(const struct mount *mount)
{
	struct inode *inode = mount->root->inode;
	return inode->ops->mount_ns ? inode->ops->mount_ns(inode) : NULL;
}

bool mount_may_elevate(const struct mount *mount, const struct mount_ns *ns,
		       const struct cred *cred)
{
	DCACHE_READ();
	const struct user_ns *inside = cred->user_ns;
	while (inside && inside != (mount->fs->owner ?: user_ns_first()))
		inside = inside->parent;
	return inside && mount->ns == ns && !(mount->flags & MS_NOSUID);
}

long mount_check_writable(const struct mount *mount)
{
	return mount->flags & MS_RDONLY || mount->fs->read_only ? -EROFS : 0;
}
