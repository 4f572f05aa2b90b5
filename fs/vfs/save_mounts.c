// Mounts and their namespaces in a snapshot.
#include "fs/vfs/mount_internal.h"
#include "fs/vfs/snapshot.h"

static struct mount *mount_next(const struct mount *top, struct mount *mount)
{
	GUARD(&dcache_lock);
	return mount_next_locked(mount, top);
}

#define MOUNT_FOR_EACH(item, ns) \
	for (struct mount *item = (ns)->root; item; item = mount_next((ns)->root, item))

static long point_of(struct mount_ns *ns, struct mount *mount, char out[ABI_PATH_MAX])
{
	GUARD(&dcache_lock);
	struct path root = mount_root(ns->root);
	return mount_point_text_locked(mount, &root, out);
}

long mount_ns_mark_given(struct mount_ns *ns)
{
	MOUNT_FOR_EACH(mount, ns) {
		char point[ABI_PATH_MAX];
		if (point_of(ns, mount, point) < 0)
			continue;
		if (!(mount->given_at = mem_strdup(mount->fs->account, point)))
			return -ENOMEM;
		mount->given_flags = mount->flags;
		mount->fs->owner = mount->fs->owner ?: user_ns_get(ns->owner);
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
	LIST_FOR_EACH(mount, &top->inode->fs->mounts, struct mount, fs_node)
		if (mount->given_at && mount->ns == ns && dentry_top(mount->root) == top)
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
	MOUNT_FOR_EACH(mount, s->first_mounts) {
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

static long code_made(struct snapshot *s, struct mount **out)
{
	struct mount *mount = *out;
	struct dentry *root = mount ? mount->root : NULL;
	const char *source = mount ? mount->source : NULL;
	TRY(snapshot_dentry(s, &root));
	TRY(snapshot_string(s, &source, ABI_PATH_MAX));
	if (!(mount = *out = mount ?: mount_of_dentry(s->account, root, source)))
		return -ENOMEM;
	TRY(SNAP(s, mount->flags, mount->locked, mount->locked_flags, mount->unbindable,
		 mount->puts_to_expiry));
	return SNAP_CHECK(s, !(mount->flags & ~MOUNT_FLAGS));
}

static long code_filesystem_state(struct snapshot *s, struct filesystem *fs)
{
	struct user_ns *owner = fs->owner;
	TRY(snapshot_optional(s, &user_ns_kind, &owner, NULL));
	if (owner && !fs->owner)
		fs->owner = user_ns_get(owner);
	if (TRY(snapshot_flag(s, fs->is_read_only_by_choice)) && !fs->read_only)
		fs->read_only = fs->is_read_only_by_choice = true;
	return 0;
}

// A peer group is saved with its first member, which stands for it.
static struct mount *first_member(const struct peer_group *group)
{
	return group ? LIST_FIRST_ITEM(&group->members, struct mount, peer_node) : NULL;
}

static long code_group(struct snapshot *s, struct mount *mount)
{
	TRY(SNAP_CHECK(s, !s->loading || !mount->group));
	struct mount *first = first_member(mount->group);
	if (TRY(snapshot_flag(s, first == mount))) {
		GUARD(&dcache_lock);
		TRY(s->loading ? group_found_locked(s->account, mount, NULL) : 0);
		TRY(SNAP(s, mount->group->id, mount->group->is_shared));
		group_restore_id_locked(mount->group, mount->group->id);
		return SNAP_CHECK(s, mount->group->id > 0);
	}
	if (mount->given_at && first && !first->given_at) // whose files would come too early
		return snapshot_refuse(s, "%s, which it started with, has joined a peer group",
				       mount->given_at);
	TRY(snapshot_optional(s, &mount_kind, &first, NULL));
	if (!s->loading || !first)
		return 0;
	GUARD(&dcache_lock);
	TRY(SNAP_CHECK(s,
		       mount_is_shared_locked(first) && first->fs == mount->fs && !mount->group));
	group_join_locked(mount, first->group);
	return 0;
}

static long code_mount(struct snapshot *s, void **object, void *context)
{
	struct mount *mount = *object;
	TRY(TRY(snapshot_flag(s, mount && mount->given_at)) ? code_given(s, &mount)
							    : code_made(s, &mount));
	*object = mount;
	if (s->version < 2)
		return 0;
	int id = mount->id;
	TRY(SNAP(s, id, mount->unbindable));
	TRY(SNAP_CHECK(s, id > 0));
	if (s->loading) {
		GUARD(&dcache_lock);
		mount_restore_id_locked(mount, id);
	}
	TRY(code_filesystem_state(s, mount->fs));
	return code_group(s, mount);
}

static long code_master(struct snapshot *s, struct peer_group *group)
{
	struct mount *master = first_member(group->master);
	TRY(snapshot_optional(s, &mount_kind, &master, NULL));
	if (!s->loading || !master)
		return 0;
	GUARD(&dcache_lock);
	const struct peer_group *above = master->group;
	while (group->slaves.first && above && above != group)
		above = above->master;
	TRY(SNAP_CHECK(s, mount_is_shared_locked(master) && above != group &&
				  master->fs == first_member(group)->fs));
	group_follow_locked(group, master->group);
	return 0;
}

static bool is_loose(const struct mount *mount)
{
	return !mount->ns && !mount->parent && !mount->given_at;
}

// Puts a mount that a load has made where it was, in `ns` or in none.
static long code_place(struct snapshot *s, struct mount *mount, struct mount_ns *ns)
{
	struct path place = mount_place_locked(mount);
	TRY(snapshot_path(s, &place));
	if (!s->loading)
		return 0;
	DCACHE_WRITE();
	TRY(SNAP_CHECK(s, is_loose(mount) && place.mount->root && place.mount->ns == ns &&
				  !mounted_on_locked(&place) && (!ns || ns->count < MOUNTS_MAX) &&
				  list_is_empty(&mount->children) && mount != place.mount &&
				  inode_is_dir(path_inode(&place)) ==
					  inode_is_dir(mount->root->inode)));
	mount_link_locked(mount_get(mount), &place);
	mount_join_locked(mount, ns);
	return 0;
}

// The mounts on `top`, parents first.
static long code_tree(struct snapshot *s, struct mount *top, struct mount_ns *ns)
{
	for (struct mount *mount = top;;) {
		if (!s->loading && mount)
			mount = mount_next(top, mount);
		TRY(snapshot_optional(s, &mount_kind, &mount, NULL));
		if (!mount)
			return 0;
		if (!mount->given_at)
			TRY(code_place(s, mount, ns));
	}
}

static long finish_mount(struct snapshot *s, void *object)
{
	struct mount *mount = object;
	if (s->version < 2)
		return 0;
	if (first_member(mount->group) == mount)
		TRY(code_master(s, mount->group));
	// Locked mounts stay on one that has been unmounted.
	bool is_unmounted_tree = is_loose(mount) && !list_is_empty(&mount->children);
	return TRY(snapshot_flag(s, is_unmounted_tree)) ? code_tree(s, mount, NULL) : 0;
}

DEFINE_SNAPSHOT_KIND(mount, .code = code_mount, .finish = finish_mount);

static long check_given(struct snapshot *s, struct mount_ns *ns)
{
	size_t count = 0;
	MOUNT_FOR_EACH(mount, ns) {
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
	MOUNT_FOR_EACH(mount, ns) {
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
	for (struct mount *mount = ns->root;;
	     mount = s->loading ? mount : mount_next(ns->root, mount)) {
		if (!s->loading && mount && !has_contents_to_save(mount))
			continue;
		TRY(snapshot_optional(s, &mount_kind, &mount, NULL));
		if (!mount)
			return 0;
		TRY(SNAP_CHECK(s, has_contents_to_save(mount)));
		TRY(mount->fs->ops->snapshot(s, mount->root->inode));
	}
}

static long finish_mount_ns(struct snapshot *s, void *object)
{
	struct mount_ns *ns = object;
	if (s->version >= 2 && !ns->is_anonymous) {
		uint64_t id = ns->id;
		TRY(SNAP(s, id));
		TRY(SNAP_CHECK(s, id && id <= INT64_MAX));
		mount_ns_restore_id(ns, id);
	}
	if (s->version >= 2) // which may be given, and so met nowhere else
		TRY(snapshot_optional(s, &mount_kind, &(struct mount *){ ns->root }, NULL));
	return code_tree(s, ns->root, ns);
}

static long code_mount_ns(struct snapshot *s, void **object, void *context)
{
	struct mount_ns *ns = *object;
	struct mount_ns saved = { .owner = ns ? ns->owner : NULL,
				  .root = ns ? ns->root : NULL,
				  .is_anonymous = ns && ns->is_anonymous,
				  .origin = ns ? ns->origin : 0 };
	TRY(snapshot_object(s, &user_ns_kind, &saved.owner, NULL));
	TRY(snapshot_optional(s, &mount_kind, &saved.root, NULL));
	TRY(s->version < 2 ? 0 : SNAP(s, saved.is_anonymous, saved.origin));
	if (ns)
		return 0;
	struct mount *root = saved.root;
	TRY(SNAP_CHECK(s, !root || is_loose(root)));
	TRY(SNAP_CHECK(s, saved.is_anonymous || (root && inode_is_dir(root->root->inode))));
	*object = saved.is_anonymous
			  ? mount_ns_new_anonymous(s->account, root, saved.owner, saved.origin)
			  : mount_ns_new(s->account, root, saved.owner);
	return *object ? 0 : -ENOMEM;
}

DEFINE_SNAPSHOT_KIND(mount_ns, .code = code_mount_ns, .finish = finish_mount_ns);
