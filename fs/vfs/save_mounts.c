// Mounts and their namespaces in a snapshot.
#include "fs/vfs/internal.h"
#include "fs/vfs/snapshot.h"

static struct mount *mount_next(struct mount_ns *ns, struct mount *mount)
{
	GUARD(&dcache_lock);
	return mount_next_locked(mount, ns->root);
}

#define MOUNT_FOR_EACH(item, ns) \
	for (struct mount *item = (ns)->root; item; item = mount_next(ns, item))

static long point_of(struct mount_ns *ns, struct mount *mount, char out[ABI_PATH_MAX])
{
	GUARD(&dcache_lock);
	struct path root = mount_root(ns->root);
	return mount_point_text_locked(mount, &root, out);
}

long mount_ns_mark_given(struct mount_ns *ns)
{
	MOUNT_FOR_EACH(mount, ns)
	{
		char point[ABI_PATH_MAX];
		if (point_of(ns, mount, point) < 0)
			continue;
		if (!(mount->given_at = mem_strdup(mount->fs->account, point)))
			return -ENOMEM;
		mount->given_flags = mount->flags;
		ns->given_count++;
	}
	return 0;
}

struct dentry *dentry_top(struct dentry *dentry)
{
	while (dentry->parent)
		dentry = dentry->parent;
	return dentry;
}

struct mount *mount_given_with_top(struct mount_ns *ns, const struct dentry *top)
{
	if (top->inode->fs->mount_count)
		MOUNT_FOR_EACH(mount, ns)
	if (mount->given_at && dentry_top(mount->root) == top)
		return mount;
	return NULL;
}

// Several may be given at one place, and are told apart by their order.
static long code_given(struct snapshot *s, struct mount **out)
{
	const char *point = *out ? (*out)->given_at : NULL;
	const char *type = *out ? (*out)->fs->ops->name : NULL;
	TRY(snapshot_string(s, &point, ABI_PATH_MAX));
	TRY(snapshot_string(s, &type, ABI_NAME_MAX));
	MOUNT_FOR_EACH(mount, s->first_mounts)
	{
		if (!mount->given_at || strcmp(mount->given_at, point) != 0 ||
		    strcmp(mount->fs->ops->name, type) != 0 ||
		    !TRY(snapshot_flag(s, mount == *out)))
			continue;
		*out = *out ?: mount_get(mount);
		return 0;
	}
	return snapshot_refuse(s,
			       "it had %s (%s), which this sandbox lacks; start it in the same "
			       "directory and with the same flags for paths",
			       point, type);
}

static long code_mount(struct snapshot *s, void **object, void *context)
{
	struct mount *mount = *object;
	if (TRY(snapshot_flag(s, mount && mount->given_at)))
		return code_given(s, (struct mount **)object);
	struct dentry *root = mount ? mount->root : NULL;
	const char *source = mount ? mount->source : NULL;
	TRY(snapshot_dentry(s, &root));
	TRY(snapshot_string(s, &source, ABI_PATH_MAX));
	if (!(mount = *object = mount ?: mount_of_dentry(s->account, root, source)))
		return -ENOMEM;
	TRY(SNAP(s, mount->flags, mount->locked, mount->locked_flags, mount->unbindable,
		 mount->expiring));
	return SNAP_CHECK(s, !(mount->flags & ~MOUNT_FLAGS));
}

DEFINE_SNAPSHOT_KIND(mount, .code = code_mount);

static long check_given(struct snapshot *s, struct mount_ns *ns)
{
	size_t count = 0;
	MOUNT_FOR_EACH(mount, ns)
	{
		char point[ABI_PATH_MAX];
		if (!mount->given_at)
			continue;
		if (point_of(ns, mount, point) < 0 || strcmp(point, mount->given_at) != 0 ||
		    mount->flags != mount->given_flags ||
		    (mount->parent && !mount->parent->given_at))
			return snapshot_refuse(s,
					       "%s, which it started with, was moved or remounted",
					       mount->given_at);
		count++;
	}
	return count == ns->given_count
		       ? 0
		       : snapshot_refuse(s, "a mount that it started with was unmounted");
}

static bool has_contents_to_save(const struct mount *mount)
{
	return mount->given_at && mount->fs->ops->snapshot && !mount->root->parent &&
	       inode_is_dir(mount->root->inode);
}

// Afterwards a name is cached only if it leads to a mount.
static void empty_the_cache(struct mount_ns *ns)
{
	MOUNT_FOR_EACH(mount, ns)
	{
		for (size_t before = SIZE_MAX;
		     has_contents_to_save(mount) && mount->fs->cached_count < before;) {
			before = mount->fs->cached_count;
			dcache_shrink(SIZE_MAX);
		}
	}
}

long snapshot_given_filesystems(struct snapshot *s)
{
	struct mount_ns *ns = s->first_mounts;
	if (s->loading)
		empty_the_cache(ns);
	else
		TRY(check_given(s, ns));
	for (struct mount *mount = ns->root;; mount = s->loading ? mount : mount_next(ns, mount)) {
		if (!s->loading && mount && !has_contents_to_save(mount))
			continue;
		TRY(snapshot_optional(s, &mount_kind, &mount, NULL));
		if (!mount)
			return 0;
		TRY(SNAP_CHECK(s, has_contents_to_save(mount)));
		TRY(mount->fs->ops->snapshot(s, mount->root->inode));
	}
}

static bool is_loose(const struct mount *mount)
{
	return !mount->ns && !mount->parent && !mount->given_at;
}

// The mounts on its root, parents first.
static long finish_mount_ns(struct snapshot *s, void *object)
{
	struct mount_ns *ns = object;
	for (struct mount *mount = ns->root;;) {
		if (!s->loading && (mount = mount_next(ns, mount)) && mount->given_at)
			continue;
		TRY(snapshot_optional(s, &mount_kind, &mount, NULL));
		if (!mount)
			return 0;
		struct path point = { mount->parent, mount->point };
		TRY(snapshot_path(s, &point));
		if (s->loading)
			TRY(SNAP_CHECK(s, is_loose(mount) && point.mount->ns == ns)
				    ?: mount_attach(mount, &point));
	}
}

static long code_mount_ns(struct snapshot *s, void **object, void *context)
{
	struct mount_ns *ns = *object;
	struct user_ns *owner = ns ? ns->owner : NULL;
	struct mount *root = ns ? ns->root : NULL;
	TRY(snapshot_object(s, &user_ns_kind, &owner, NULL));
	TRY(snapshot_object(s, &mount_kind, &root, NULL));
	TRY(SNAP_CHECK(s, ns || (is_loose(root) && inode_is_dir(root->root->inode))));
	return (*object = ns ?: mount_ns_new(s->account, root, owner)) ? 0 : -ENOMEM;
}

DEFINE_SNAPSHOT_KIND(mount_ns, .code = code_mount_ns, .finish = finish_mount_ns);
