// The extended attributes that hold user and group ids, which are mapped at the syscall's edge:
// access control lists and file capabilities.
#pragma once

#include "fs/vfs/inode.h"

bool xattr_holds_ids(const char *name);
// As inode_getxattr and inode_setxattr, with the checks that `cred` must pass.
MUST_USE long xattr_ids_get(struct inode *inode, const struct cred *cred, const char *name,
			    void *value, size_t size);
MUST_USE long xattr_ids_set(struct inode *inode, const struct cred *cred, const char *name,
			    const void *value, size_t size, int flags);
