// Access control lists on inodes.
#pragma once

#include "base/acl.h"
#include "fs/vfs/inode.h"

// `name` is that of either extended attribute. -ENODATA if the inode has no such list.
MUST_USE long inode_get_acl(struct inode *inode, const char *name, struct acl **out);
// As setxattr, with its checks. An empty list removes.
MUST_USE long inode_set_acl(struct inode *inode, const struct cred *cred, const char *name,
			    const struct acl *acl);

// The rest is for fs/vfs.
// Whether a list may decide in place of the mode. If so, ask with no lock later than RANK_INODE.
static inline bool acl_may_decide(const struct inode *inode, const struct cred *cred)
{
	return inode->acl_hints && READ_ONCE(inode->attr.uid) != cred->fsuid &&
	       READ_ONCE(inode->attr.mode) & S_IRWXG;
}
// Gives 0, -EACCES, or -ENODATA if the mode decides after all. Capabilities do not count.
MUST_USE long acl_permission(struct inode *inode, const struct cred *cred, int access);
// Limits a new file's mode by the directory's default list, which it gives, or else by the umask.
MUST_USE long acl_prepare_new(struct inode *dir, mode_t umask, mode_t *mode, struct acl **out);
// `defaults` may be NULL.
MUST_USE long acl_inherit(struct inode *inode, const struct acl *defaults);
