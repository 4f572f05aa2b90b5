// mount, umount2, pivot_root and sysfs.
#include <linux/magic.h>
#include <string.h>

#include "sentry/proc/proc.h"
#include "sentry/published/published.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/path.h"

#define ATIME_FLAGS (MS_NOATIME | MS_NODIRATIME | MS_RELATIME | MS_STRICTATIME)
#define PROPAGATION_FLAGS (MS_SHARED | MS_PRIVATE | MS_SLAVE | MS_UNBINDABLE)

static long type_index(const char *name)
{
	for (size_t i = 0; name && i < FILESYSTEM_TYPES; i++)
		if (!strcmp(filesystem_types[i].name, name))
			return (long)i;
	return name ? -ENODEV : -EINVAL;
}

static long may_mount(struct task *t)
{
	return cred_capable_in(t->cred, t->ns->mount->owner, CAP_SYS_ADMIN) ? 0 : -EPERM;
}

static long check_is_ours(struct task *t, const struct path *path)
{
	GUARD(&dcache_lock);
	return path->mount->ns == t->ns->mount ? 0 : -EINVAL;
}

static long check_is_our_root(struct task *t, const struct path *path)
{
	return path->dentry == path->mount->root ? check_is_ours(t, path) : -EINVAL;
}

// Leaves *out NULL for a null pointer.
static long string_fetch(struct task *t, gaddr at, char **out)
{
	if (gaddr_is_null(at))
		return 0;
	char text[ABI_PATH_MAX];
	long result = copy_string_in(t, text, at, sizeof text);
	if (result < 0)
		return result == -ENAMETOOLONG ? -EINVAL : result;
	*out = mem_strdup(t->account, text);
	return *out ? 0 : -ENOMEM;
}

static long remount(struct task *t, const struct path *at, uint64_t flags,
		    const struct mount_request *request)
{
	TRY(check_is_our_root(t, at));
	struct filesystem *fs = at->mount->fs;
	unsigned kept = mount_flags_kept(flags);
	if (!(flags & ATIME_FLAGS))
		kept = (kept & ~ATIME_FLAGS) | (at->mount->flags & ATIME_FLAGS);
	if (!(flags & MS_BIND) && fs->ops->reconfigure)
		TRY(fs->ops->reconfigure(fs, request));
	published_quiesce_all();
	TRY(mount_set_flags(at->mount, kept));
	published_revoke_all(); // reads may now set access times
	return 0;
}

// A namespace's file is in no directory, and is kept alive by binding it to one. A mount
// namespace could keep itself alive that way.
static bool is_bindable_namespace(const struct path *path)
{
	return !path->mount->root && path_inode(path)->fs->ops->magic == NSFS_MAGIC &&
	       strncmp(path->dentry->name, "mnt:", strlen("mnt:")) != 0;
}

static long bind_or_move(struct task *t, const char *source, const struct path *at, uint64_t flags)
{
	if (!source || !*source)
		return -EINVAL;
	struct pathname name = pathname_of(t, source);
	OWNED_PATH(from);
	TRY(path_resolve(&name, WALK_FOLLOW, &from));
	TRY(check_is_ours(t, at));
	if (!is_bindable_namespace(&from))
		TRY(check_is_ours(t, &from));
	return flags & MS_BIND ? mount_bind(t->account, &from, at, flags & MS_REC, 0)
			       : mount_move(&from, at);
}

// Mounts never propagate, so MS_SLAVE has the same effect as MS_PRIVATE.
static long set_propagation(struct task *t, const struct path *at, uint64_t flags)
{
	TRY(check_is_our_root(t, at));
	uint64_t kind = flags & ~(uint64_t)(MS_REC | MS_SILENT);
	if (kind != MS_PRIVATE && kind != MS_SLAVE && kind != MS_UNBINDABLE)
		return -EINVAL;
	GUARD(&dcache_lock);
	for (struct mount *mount = at->mount; mount && kind != MS_SLAVE;
	     mount = flags & MS_REC ? mount_next_locked(mount, at->mount) : NULL)
		mount->unbindable = kind == MS_UNBINDABLE;
	return 0;
}

static long mount_fresh(struct task *t, const char *type, const char *source, const struct path *at,
			uint64_t flags, const struct mount_request *request)
{
	OWNED(inode) root = NULL;
	OWNED(mount) mount = NULL;
	TRY(filesystem_types[TRY(type_index(type))].make(request, &root));
	TRY(check_is_ours(t, at));
	TRY(mount_new(root, source ? source : "none", mount_flags_kept(flags), &mount));
	return mount_attach(mount, at);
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
	struct mount_request request = { t->account, t->cred, options ? options : "" };
	if (flags & MS_REMOUNT)
		return remount(t, &at, flags, &request);
	if (!(flags & MS_BIND) && flags & PROPAGATION_FLAGS)
		return set_propagation(t, &at, flags);
	if (flags & (MS_BIND | MS_MOVE))
		return bind_or_move(t, source, &at, flags);
	return mount_fresh(t, type, source, &at, flags, &request);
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
	OWNED_PATH(top);
	top = path_topmost(&at);
	path_put(&at);
	TRY(check_is_our_root(t, &top));
	if (flags & MNT_EXPIRE && flags & (MNT_FORCE | MNT_DETACH))
		return -EINVAL;
	views_loosen_pins(true);
	views_free_pins(published_quiesce_all);
	TRY(mount_detach(top.mount, (int)flags));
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
	TRY(check_is_ours(t, &new_root));
	return mount_pivot(t->fs, &new_root, &put_old);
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
	long index = type_index(name);
	return index < 0 ? -EINVAL : index;
}
