// Changing and showing a file's attributes, and describing its filesystem.
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "fs/vfs/internal.h"
#include "fs/vfs/landlock.h"
#include "fs/vfs/locks.h"
#include "fs/vfs/notify.h"

enum { ABI_ST_VALID = 0x20, ABI_ST_NOSYMFOLLOW = 0x2000 };

bool may_keep_setgid(const struct inode *inode, const struct cred *cred, gid_t gid)
{
	return cred_in_group(cred, gid) || inode_capable(inode, cred, CAP_FSETID);
}

static mode_t mode_without_setid(const struct inode *inode, const struct cred *cred)
{
	mode_t mode = READ_ONCE(inode->attr.mode) & ~S_ISUID;
	if (mode & S_ISGID &&
	    (mode & S_IXGRP || !may_keep_setgid(inode, cred, READ_ONCE(inode->attr.gid))))
		mode &= ~S_ISGID;
	return mode;
}

static void change_drop_setid(struct attr_change *change, const struct inode *inode,
			      const struct cred *cred)
{
	mode_t mode = mode_without_setid(inode, cred);
	if (mode == READ_ONCE(inode->attr.mode))
		return;
	change->mask |= ATTR_MODE;
	change->mode = mode & ALLPERMS;
}

// The flag is set before the lookup, so that a setxattr which races with it leaves it clear.
static long drop_capabilities(struct inode *inode)
{
	static const char name[] = CAPABILITY_XATTR;
	if (likely(inode->lacks_capabilities) || inode_type(inode) != S_IFREG)
		return 0;
	inode->lacks_capabilities = true;
	return inode_getxattr(inode, name, NULL, 0) < 0 ? 0
							: inode_setxattr(inode, name, NULL, 0, 0);
}

// Gives the inotify event that is due, if any.
static long drop_setid(struct inode *inode, const struct cred *cred)
{
	TRY(drop_capabilities(inode));
	if (likely(!(READ_ONCE(inode->attr.mode) & (S_ISUID | S_ISGID))) ||
	    inode_type(inode) != S_IFREG || cred_capable(cred, CAP_FSETID))
		return 0;
	struct attr_change change = { 0 };
	change_drop_setid(&change, inode, cred);
	return change.mask ? inode_setattr(inode, &change) ?: IN_ATTRIB : 0;
}

long path_drop_setid(const struct path *path, const struct cred *cred)
{
	if (TRY(drop_setid(path_inode(path), cred)))
		notify_path(path, IN_ATTRIB);
	return 0;
}

static long change_check(struct attr_change *change, struct inode *inode, const struct cred *cred)
{
	uid_t uid = READ_ONCE(inode->attr.uid);
	gid_t gid = READ_ONCE(inode->attr.gid);
	bool is_owner = cred->fsuid == uid;
	if (change->mask & ATTR_UID && !(is_owner && change->uid == uid) &&
	    !inode_capable(inode, cred, CAP_CHOWN))
		return -EPERM;
	if (change->mask & ATTR_GID &&
	    !(is_owner && (change->gid == gid || cred_in_group(cred, change->gid))) &&
	    !inode_capable(inode, cred, CAP_CHOWN))
		return -EPERM;
	if (change->mask & ATTR_MODE) {
		if (inode_type(inode) == S_IFLNK)
			return -EOPNOTSUPP;
		if (!inode_is_owned_by(inode, cred))
			return -EPERM;
		if (!may_keep_setgid(inode, cred, change->mask & ATTR_GID ? change->gid : gid))
			change->mode &= ~S_ISGID;
	}
	if (change->mask & (ATTR_ATIME | ATTR_MTIME) && !inode_is_owned_by(inode, cred))
		return change->mask & ATTR_TIMES_NOW ? inode_may(inode, cred, W_OK) : -EPERM;
	return 0;
}

static uint32_t change_events(unsigned mask)
{
	uint32_t events = mask & ATTR_SIZE ? IN_MODIFY : 0;
	if (mask & (ATTR_MODE | ATTR_UID | ATTR_GID))
		events |= IN_ATTRIB;
	if (mask & ATTR_ATIME)
		return events | (mask & ATTR_MTIME ? IN_ATTRIB : IN_ACCESS);
	return events | (mask & ATTR_MTIME ? IN_MODIFY : 0);
}

// Gives the inotify event that is due besides IN_MODIFY, if any.
static long resize(const struct path *path, const struct cred *cred,
		   const struct attr_change *change)
{
	struct inode *inode = path_inode(path);
	TRY(inode_add_writer(inode));
	long result = change->file ? 0 : leases_break(inode, O_WRONLY);
	if (result == 0)
		result = drop_setid(inode, cred);
	if (result >= 0)
		result = inode_setattr(inode, change) ?: result;
	inode->writers--;
	return result;
}

static bool time_is_valid(struct timespec time)
{
	return time.tv_nsec >= 0 && time.tv_nsec < SECOND;
}

long path_setattr(const struct path *path, const struct cred *cred, const struct attr_change *asked)
{
	struct inode *inode = path_inode(path);
	struct attr_change change = *asked;
	if (change.mask & ATTR_SIZE && !change.file)
		TRY(inode_may(inode, cred, W_OK));
	if (!time_is_valid(change.atime) || !time_is_valid(change.mtime))
		return -EINVAL;
	TRY(mount_check_writable(path->mount));
	if (change.mask & ATTR_SIZE && change.file)
		TRY(change.file->denied & ACCESS_TRUNCATE ? -EACCES : 0);
	else if (change.mask & ATTR_SIZE)
		TRY(landlock_check(cred, path, ACCESS_TRUNCATE));
	if ((change.mask & ATTR_UID && change.uid == ID_NONE) ||
	    (change.mask & ATTR_GID && change.gid == ID_NONE))
		return -EINVAL;
	if (!inode_type(inode)) // an event file
		return change.mask & ATTR_TIMES_NOW && inode_may(inode, cred, W_OK) ? -EACCES
										    : -EOPNOTSUPP;
	if (inode_has_flag(inode, change.mask & ATTR_TIMES_NOW ? INODE_IMMUTABLE : INODE_PROTECTED))
		return -EPERM;
	if (change.mask & ATTR_CHOWN && !inode_is_dir(inode))
		change_drop_setid(&change, inode, cred);
	change.mask &= ~ATTR_CHOWN;
	TRY(inode->fs->checks_rights ? 0 : change_check(&change, inode, cred));
	if (asked->mask & (ATTR_UID | ATTR_GID))
		TRY(drop_capabilities(inode));
	long events = TRY(change.mask & ATTR_SIZE ? resize(path, cred, &change)
						  : inode_setattr(inode, &change));
	notify_path(path, (uint32_t)events | change_events(change.mask));
	return 0;
}

long path_set_flags(const struct path *path, const struct cred *cred, unsigned flags)
{
	struct inode *inode = path_inode(path);
	TRY(mount_check_writable(path->mount));
	if (!inode_is_owned_by(inode, cred))
		return -EPERM;
	struct attr attr;
	TRY(inode_getattr(inode, false, &attr));
	if ((flags ^ attr.flags) & INODE_PROTECTED && !cred_capable(cred, CAP_LINUX_IMMUTABLE))
		return -EPERM;
	const struct filesystem_ops *ops = inode_real(inode)->fs->ops;
	unsigned settable = ops->keeps_flags ? INODE_FLAGS : ops->keeps_nodump ? INODE_NODUMP : 0;
	if (!settable || (flags ^ attr.flags) & ~settable)
		return flags == attr.flags ? 0 : -EOPNOTSUPP;
	return inode_setattr(inode, &(struct attr_change){ ATTR_FLAGS, .flags = (uint8_t)flags });
}

long path_access(const struct path *path, const struct cred *cred, int access)
{
	mode_t type = inode_type(path_inode(path));
	if (access & X_OK && type == S_IFREG && path->mount->flags & MS_NOEXEC)
		return -EACCES;
	if (access)
		TRY(inode_may(path_inode(path), cred, access));
	if (path_inode(path)->ops->access)
		TRY(path_inode(path)->ops->access(path_inode(path), access));
	bool is_stored = type == S_IFREG || type == S_IFDIR || type == S_IFLNK;
	return access & W_OK && is_stored ? mount_check_writable(path->mount) : 0;
}

struct file_status file_status_of(const struct cred *cred, const struct attr *attr,
				  const struct path *path)
{
	struct stat stat = { .st_dev = attr->dev,
			     .st_ino = attr->ino,
			     .st_nlink = attr->nlink,
			     .st_mode = attr->mode,
			     .st_uid = cred_show_uid(cred, attr->uid),
			     .st_gid = cred_show_gid(cred, attr->gid),
			     .st_rdev = attr->rdev,
			     .st_size = attr->size,
			     .st_blksize = ABI_PAGE,
			     .st_blocks = attr->blocks,
			     .st_atim = attr->atime,
			     .st_mtim = attr->mtime,
			     .st_ctim = attr->ctime };
	return (struct file_status){ stat, attr->btime, path ? (uint32_t)path->mount->id : 0,
				     path && path->dentry == path->mount->root,
				     attr->flags & STATX_INODE_FLAGS };
}

long path_statfs(const struct path *path, struct statfs *out)
{
	struct filesystem *fs = path_inode(path)->fs;
	*out = (struct statfs){ .f_type = fs->ops->magic,
				.f_bsize = ABI_PAGE,
				.f_fsid = { { (int)fs->dev, (int)(fs->dev >> 32) } },
				.f_namelen = ABI_NAME_MAX };
	if (fs->ops->statfs)
		TRY(fs->ops->statfs(fs, out));
	if (!out->f_frsize)
		out->f_frsize = out->f_bsize;
	unsigned flags = path->mount->flags;
	// These bits have the same values in both sets.
	out->f_flags = ABI_ST_VALID | (flags & (ST_RDONLY | ST_NOSUID | ST_NODEV | ST_NOEXEC |
						ST_NOATIME | ST_NODIRATIME));
	out->f_flags |= (flags & MS_RELATIME ? ST_RELATIME : 0) | (fs->read_only ? ST_RDONLY : 0) |
			(flags & MS_NOSYMFOLLOW ? ABI_ST_NOSYMFOLLOW : 0);
	return 0;
}
