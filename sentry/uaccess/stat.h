// A file's attributes as stat shows them.
#pragma once

#include "fs/vfs/inode.h"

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
