// mount, umount2, pivot_root and sysfs.
#include <linux/magic.h>
#include <string.h>

#include "sentry/mount/mounter.h"
#include "sentry/published/published.h"
#include "sentry/syscall/handlers.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/path.h"

long filesystem_type_index(const char *name)
{
	for (size_t i = 0; i < FILESYSTEM_TYPES; i++)
		if (!strcmp(filesystem_types[i].name, name))
			return (long)i;
	return -ENODEV;
}

static long check_is_our_root(struct task *t, const struct path *path)
{
	GUARD(&dcache_lock);
	return path->dentry == path->mount->root && path->mount->ns == t->ns->mount ? 0 : -EINVAL;
}

long mount_string_fetch(struct task *t, gaddr at, size_t room, char **out)
{
	char text[ABI_PATH_MAX];
	long result = copy_string_in(t, text, at, room);
	if (result < 0)
		return result == -ENAMETOOLONG ? -EINVAL : result;
	*out = mem_strdup(t->account, text);
	return *out ? 0 : -ENOMEM;
}

// Leaves *out NULL for a null pointer.
static long string_fetch(struct task *t, gaddr at, char **out)
{
	return gaddr_is_null(at) ? 0 : mount_string_fetch(t, at, ABI_PATH_MAX, out);
}

static long remount(struct task *t, const struct path *at, uint64_t flags,
		    const struct mount_request *request)
{
	TRY(check_is_our_root(t, at));
	unsigned kept = mount_flags_kept(flags);
	if (!(flags & (MOUNT_ATIME_FLAGS | MS_STRICTATIME)))
		kept = (kept & ~MOUNT_ATIME_FLAGS) | (at->mount->flags & MOUNT_ATIME_FLAGS);
	TRY(mount_check_flags(at->mount, kept));
	published_quiesce_all();
	if (!(flags & MS_BIND))
		TRY(filesystem_reconfigure(at->mount->fs, request));
	TRY(mount_set_flags(at->mount, kept));
	published_revoke_all(); // reads may now set access times
	return 0;
}

static long bind_or_move(struct task *t, const char *source, const struct path *at, uint64_t flags)
{
	if (!source || !*source)
		return -EINVAL;
	struct pathname name = pathname_of(t, source);
	OWNED_PATH(from);
	TRY(path_resolve(&name, WALK_FOLLOW, &from));
	return flags & MS_BIND ? mount_bind(MOUNTER(t), &from, at, flags & MS_REC, 0)
			       : mount_move(MOUNTER(t), &from, at, NULL);
}

static long set_propagation(struct task *t, const struct path *at, uint64_t flags)
{
	TRY(check_is_our_root(t, at));
	uint64_t kind = flags & ~(uint64_t)(MS_REC | MS_SILENT);
	if (kind & (kind - 1))
		return -EINVAL;
	struct mount_change change = { .propagation = (unsigned)kind, .recursive = flags & MS_REC };
	return mount_change(MOUNTER(t), at->mount, &change);
}

static bool is_partly_hidden_locked(const struct mount *mount)
{
	LIST_FOR_EACH(child, &mount->children, struct mount, sibling_node)
		if (child->locked && !proc_has_room_to_mount(child->point->inode))
			return true;
	return false;
}

// Anyone can make a user namespace. There, a new /proc or /sys must not show what a mount has
// masked, nor shed its restrictions. So one that is no less open must be in full view already.
long mount_check_revealing(struct task *t, struct mount *fresh)
{
	const struct filesystem_ops *type = fresh->fs->ops;
	struct mount_ns *ns = t->ns->mount;
	if (!ns->owner->parent || (type->magic != PROC_SUPER_MAGIC && type->magic != SYSFS_MAGIC))
		return 0;
	GUARD(&dcache_lock);
	TREE_FOR_EACH(mount, &ns->mounts, struct mount, ns_node) {
		if (mount->fs->ops != type || !proc_shows_whole(mount->root->inode))
			continue;
		unsigned forced = mount->fs->read_only ? MS_RDONLY : 0;
		unsigned kept = (mount->locked_flags | forced) & (MS_RDONLY | MOUNT_ATIME_FLAGS);
		if (((mount->flags | forced) ^ fresh->flags) & kept ||
		    is_partly_hidden_locked(mount))
			continue;
		fresh->locked_flags = kept;
		return 0;
	}
	return -EPERM;
}

static long mount_fresh(struct task *t, char *type, const char *source, const struct path *at,
			uint64_t flags, struct mount_request *request)
{
	if (!type)
		return -EINVAL;
	if (!strncmp(type, "fuse.", strlen("fuse."))) {
		type[strlen("fuse")] = '\0';
		request->subtype = type + strlen("fuse.");
	}
	OWNED(inode) root = NULL;
	OWNED(mount) mount = NULL;
	TRY(filesystem_types[TRY(filesystem_type_index(type))].make(request, &root));
	TRY(mount_new_requested(request, root, source ?: "none", mount_flags_kept(flags), &mount));
	TRY(mount_check_revealing(t, mount));
	return mount_add(MOUNTER(t), mount, at);
}

long sys_mount(struct task *t, gaddr source_at, gaddr target, gaddr type_at, uint64_t flags,
	       gaddr options_at)
{
	SCRATCH char *type = NULL;
	SCRATCH char *source = NULL;
	SCRATCH char *options = NULL;
	TRY(string_fetch(t, type_at, &type));
	TRY(string_fetch(t, source_at, &source));
	TRY(string_fetch(t, options_at, &options));
	OWNED_PATH(at);
	TRY(guest_path_resolve(t, AT_FDCWD, target, 0, &at));
	if ((flags & MS_MGC_MSK) == MS_MGC_VAL)
		flags &= ~(uint64_t)MS_MGC_MSK;
	if (flags & (uint32_t)MS_NOUSER)
		return -EINVAL;
	TRY(may_mount(t));
	struct pathname caller = pathname_of(t, "");
	struct mount_request request = { t->account, t->cred, options ?: "", .caller = &caller,
					 .is_read_only = flags & MS_RDONLY };
	if (flags & MS_REMOUNT)
		return remount(t, &at, flags, &request);
	if (!(flags & MS_BIND) && flags & PROPAGATION_FLAGS)
		return set_propagation(t, &at, flags);
	if (flags & (MS_BIND | MS_MOVE))
		return bind_or_move(t, source, &at, flags);
	return mount_fresh(t, type, source, &at, flags, &request);
}

static bool is_on_root_mount(struct task *t, const struct path *path)
{
	GUARD(&dcache_lock);
	return path->mount == t->fs->root.mount;
}

static bool mount_is_locked(const struct mount *mount)
{
	GUARD(&dcache_lock);
	return mount->locked;
}

long sys_umount2(struct task *t, gaddr target, unsigned flags)
{
	if (flags & ~(MNT_FORCE | MNT_DETACH | MNT_EXPIRE | UMOUNT_NOFOLLOW))
		return -EINVAL;
	OWNED_PATH(at);
	TRY(guest_path_resolve(t, AT_FDCWD, target,
			       flags & UMOUNT_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0, &at));
	TRY(may_mount(t));
	// After pivot_root(".", "."), programs unmount the old root as ".". A walk of "." does not
	// enter mounts, so look for one here.
	path_descend(&at);
	TRY(check_is_our_root(t, &at));
	struct filesystem *fs = at.mount->fs;
	if (mount_is_locked(at.mount))
		return -EINVAL;
	if (flags & MNT_FORCE && !filesystem_is_owned_by(fs, t->cred))
		return -EPERM;
	bool is_root = is_on_root_mount(t, &at);
	if (flags & MNT_EXPIRE && (is_root || flags & (MNT_FORCE | MNT_DETACH)))
		return -EINVAL;
	if (flags & MNT_FORCE && fs->ops->abort)
		fs->ops->abort(fs);
	views_loosen_pins(true);
	views_free_pins(published_quiesce_all);
	if (is_root && !(flags & MNT_DETACH))
		return filesystem_reconfigure(fs, &(struct mount_request){ t->account, t->cred, "",
									   .is_read_only = true });
	TRY(mount_detach(MOUNTER(t), at.mount, (int)flags));
	published_revoke_all(); // a close may now be the end of a filesystem
	return 0;
}

static long resolve_directory(struct task *t, gaddr text, struct path *out)
{
	TRY(guest_path_resolve(t, AT_FDCWD, text, 0, out));
	return inode_is_dir(path_inode(out)) ? 0 : -ENOTDIR;
}

long sys_pivot_root(struct task *t, gaddr new_root_at, gaddr put_old_at)
{
	TRY(may_mount(t));
	OWNED_PATH(new_root);
	OWNED_PATH(put_old);
	TRY(resolve_directory(t, new_root_at, &new_root));
	TRY(resolve_directory(t, put_old_at, &put_old));
	return mount_pivot(MOUNTER(t), t->fs, &new_root, &put_old);
}

long sys_sysfs(struct task *t, int option, uint64_t which, gaddr out)
{
	enum { INDEX_OF_NAME = 1, NAME_OF_INDEX, COUNT };
	if (option == COUNT)
		return FILESYSTEM_TYPES;
	if (option == NAME_OF_INDEX && which < FILESYSTEM_TYPES)
		return copy_out(t, out, filesystem_types[which].name,
				strlen(filesystem_types[which].name) + 1);
	if (option != INDEX_OF_NAME)
		return -EINVAL;
	char name[ABI_PATH_MAX];
	TRY(copy_string_in(t, name, gaddr_of(which), sizeof name));
	long index = filesystem_type_index(name);
	return index < 0 ? -EINVAL : index;
}
