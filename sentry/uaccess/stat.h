// A file's attributes as stat shows them.
#pragma once

#include <sys/sysmacros.h>

#include "fs/vfs/mount.h"

enum { ABI_STATX_MNT_ID_UNIQUE = 0x4000 };

static inline struct stat status_of(const struct cred *cred, const struct attr *attr)
{
	return (struct stat){ .st_dev = attr->dev,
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
}

static inline struct statx_timestamp statx_time(struct timespec time)
{
	return (struct statx_timestamp){ .tv_sec = time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec };
}

// `unique` chooses the kind of mount id.
static inline struct statx statx_of(const struct cred *cred, const struct attr *attr,
				    const struct path *path, bool unique)
{
	return (struct statx){
		.stx_mask = STATX_BASIC_STATS | (unique ? ABI_STATX_MNT_ID_UNIQUE : STATX_MNT_ID) |
			    (attr->btime.tv_sec ? STATX_BTIME : 0),
		.stx_blksize = ABI_PAGE,
		.stx_attributes = path->dentry == path->mount->root ? STATX_ATTR_MOUNT_ROOT : 0,
		.stx_attributes_mask =
			STATX_ATTR_MOUNT_ROOT | STATX_ATTR_AUTOMOUNT | STATX_ATTR_DAX,
		.stx_nlink = attr->nlink,
		.stx_uid = cred_show_uid(cred, attr->uid),
		.stx_gid = cred_show_gid(cred, attr->gid),
		.stx_mode = (uint16_t)attr->mode,
		.stx_ino = attr->ino,
		.stx_size = (uint64_t)attr->size,
		.stx_blocks = (uint64_t)attr->blocks,
		.stx_atime = statx_time(attr->atime),
		.stx_btime = statx_time(attr->btime),
		.stx_ctime = statx_time(attr->ctime),
		.stx_mtime = statx_time(attr->mtime),
		.stx_rdev_major = major(attr->rdev),
		.stx_rdev_minor = minor(attr->rdev),
		.stx_dev_major = major(attr->dev),
		.stx_dev_minor = minor(attr->dev),
		.stx_mnt_id = unique ? mount_unique_id(path->mount) : (uint64_t)path->mount->id,
	};
}
