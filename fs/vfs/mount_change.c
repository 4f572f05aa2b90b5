// Changing the flags and propagation of mounts, and remounting a filesystem.
//
// Locking: an open raises its mount's count of writers and then reads the flags. A change to
//          read-only does the reverse, so one of them is sure to see the other.
#include "fs/vfs/mount_internal.h"

#define CHANGED_FOR_EACH(item, top, change)    \
	for (struct mount *item = (top); item; \
	     item = (change)->recursive ? mount_next_locked(item, top) : NULL)

long mount_check_flags(const struct mount *mount, unsigned flags)
{
	return (mount->flags ^ flags) & mount->locked_flags ? -EPERM : 0;
}

static unsigned flags_after(const struct mount *mount, const struct mount_change *change)
{
	return (mount->flags & ~change->cleared) | change->set;
}

static long change_flags_locked(struct mount *top, const struct mount_change *change)
{
	CHANGED_FOR_EACH(mount, top, change)
		TRY(mount_check_flags(mount, flags_after(mount, change)));
	bool is_busy = false;
	CHANGED_FOR_EACH(mount, top, change) {
		mount->marks = mount->flags;
		mount->flags = flags_after(mount, change);
		is_busy |= mount->flags & ~mount->marks & MS_RDONLY && mount->writers;
	}
	CHANGED_FOR_EACH(mount, top, change) {
		if (is_busy)
			mount->flags = mount->marks;
		mount->marks = 0;
	}
	return is_busy ? -EBUSY : 0;
}

static long change_propagation_locked(struct account *account, struct mount *mount, unsigned kind)
{
	if (kind == MS_SLAVE)
		return mount_is_shared_locked(mount)
			       ? group_found_locked(account, mount, mount->group)
			       : 0;
	if (kind == MS_SHARED) {
		TRY(mount->group ? 0 : group_found_locked(account, mount, NULL));
		mount->group->is_shared = true;
	} else {
		group_leave_locked(mount);
	}
	mount->unbindable = kind == MS_UNBINDABLE;
	return 0;
}

long mount_change(const struct mounter *by, struct mount *top, const struct mount_change *change)
{
	DCACHE_WRITE();
	bool is_detached_tree = top->ns && top->ns->is_anonymous && !top->parent;
	if (by->ns && top->ns != by->ns && !is_detached_tree)
		return -EINVAL;
	TRY(change_flags_locked(top, change));
	if (change->set | change->cleared)
		mount_ns_changed_locked(top->ns);
	if (change->propagation)
		CHANGED_FOR_EACH(mount, top, change)
			TRY(change_propagation_locked(by->account, mount, change->propagation));
	return 0;
}

static long set_read_only(struct filesystem *fs, bool read_only)
{
	DCACHE_WRITE();
	if (fs->read_only == read_only || (fs->read_only && !fs->is_read_only_by_choice))
		return 0;
	fs->read_only = read_only;
	LIST_FOR_EACH(mount, &fs->mounts, struct mount, fs_node)
		if (read_only && mount->writers) {
			fs->read_only = false;
			return -EBUSY;
		}
	fs->is_read_only_by_choice = read_only;
	views_follow_mounts_locked(NULL);
	return 0;
}

bool filesystem_is_owned_by(const struct filesystem *fs, const struct cred *cred)
{
	return cred_capable_in(cred, fs->owner ?: user_ns_first(), CAP_SYS_ADMIN);
}

long filesystem_reconfigure(struct filesystem *fs, const struct mount_request *request)
{
	if (!filesystem_is_owned_by(fs, request->cred))
		return -EPERM;
	bool was_read_only = fs->read_only;
	TRY(set_read_only(fs, request->is_read_only));
	long result = fs->ops->reconfigure ? fs->ops->reconfigure(fs, request) : 0;
	if (result < 0)
		IGNORE(set_read_only(fs, was_read_only));
	return result;
}
