#include "fs/vfs/inode.h"

#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/clock.h"
#include "fs/vfs/acl.h"
#include "fs/vfs/internal.h"

// Above the minor numbers that a host gives its own nameless devices in practice.
enum { FIRST_MINOR = 0x1000, MINOR_COUNT = 0xff000 };

void filesystem_init(struct filesystem *fs, const struct filesystem_ops *ops,
		     struct account *account)
{
	static _Atomic unsigned made;
	*fs = (struct filesystem){ .ops = ops,
				   .account = account,
				   .dev = makedev(0, FIRST_MINOR + made++ % MINOR_COUNT),
				   .rename_lock = MUTEX_INIT(RANK_RENAME) };
	ref_init(&fs->ref);
}

void filesystem_put(struct filesystem *fs)
{
	if (!ref_put(&fs->ref))
		return;
	user_ns_putp(&fs->owner);
	if (fs->ops->release)
		fs->ops->release(fs);
	else
		mem_free(fs);
}

long filesystem_sync(struct filesystem *fs)
{
	return fs->ops->sync ? fs->ops->sync(fs) : 0;
}

void inode_init(struct inode *inode, struct filesystem *fs, const struct inode_ops *ops,
		const struct attr *attr)
{
	*inode = (struct inode){ .ops = ops,
				 .fs = filesystem_get(fs),
				 .lock = MUTEX_INIT(RANK_INODE),
				 .attr_lock = MUTEX_INIT(RANK_LEAF),
				 .attr = *attr };
	ref_init(&inode->ref);
	if (!attr->dev)
		inode->attr.dev = fs->dev;
}

void inode_put(struct inode *inode)
{
	if (!ref_put(&inode->ref))
		return;
	OWNED(filesystem) fs = inode->fs;
	view_revoke(inode, REVOKE_ALL, NULL);
	mem_free(inode->locks);
	mem_free(inode->watches);
	if (inode->ops->release)
		inode->ops->release(inode);
	else
		mem_free(inode);
}

// The fine clock, so that a change is never stamped before a time that the guest has read.
struct timespec attr_now(void)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	return now;
}

struct attr attr_of_new(mode_t mode, uid_t uid, gid_t gid, uint64_t ino)
{
	struct timespec now = attr_now();
	return (struct attr){ .mode = mode,
			      .uid = uid,
			      .gid = gid,
			      .nlink = 1,
			      .ino = ino,
			      .atime = now,
			      .mtime = now,
			      .ctime = now };
}

void attr_apply(struct attr *attr, const struct attr_change *change)
{
	attr->ctime = attr_now();
	if (change->mask & ATTR_MODE)
		WRITE_ONCE(attr->mode, (attr->mode & S_IFMT) | (change->mode & ALLPERMS));
	if (change->mask & ATTR_UID)
		WRITE_ONCE(attr->uid, change->uid);
	if (change->mask & ATTR_GID)
		WRITE_ONCE(attr->gid, change->gid);
	if (change->mask & ATTR_SIZE) {
		attr->size = change->size;
		attr->mtime = attr->ctime;
	}
	if (change->mask & ATTR_FLAGS)
		WRITE_ONCE(attr->flags, change->flags);
	if (change->mask & ATTR_ATIME)
		attr->atime = change->atime;
	if (change->mask & ATTR_MTIME)
		attr->mtime = change->mtime;
}

static void revoke_delegations(struct inode *inode, bool only_status)
{
	void (*revoke)(struct inode *, bool) = inode->revoke_delegations;
	if (revoke)
		revoke(inode, only_status);
}

void inode_revoke_delegations(struct inode *inode)
{
	revoke_delegations(inode, false);
}

struct inode *inode_begin_write(struct inode *inode)
{
	inode->writes++;
	if (inode->status_is_delegated)
		revoke_delegations(inode, true);
	return inode;
}

void inode_changed(struct inode *inode)
{
	inode_revoke_delegations(inode);
}

long inode_getattr(struct inode *inode, bool fresh, struct attr *out)
{
	if (inode->ops->getattr)
		return inode->ops->getattr(inode, fresh, out);
	GUARD(&inode->attr_lock);
	*out = inode->attr;
	return 0;
}

static long change_attributes(struct inode *inode, const struct attr_change *change)
{
	if (inode->ops->setattr)
		return inode->ops->setattr(inode, change);
	struct attr_change sizeless = *change;
	sizeless.mask &= ~ATTR_SIZE;
	GUARD(&inode->attr_lock);
	attr_apply(&inode->attr, &sizeless);
	return 0;
}

long inode_setattr(struct inode *inode, const struct attr_change *change)
{
	// After any change, following a symlink must set its access time again.
	bool is_about_rights = change->mask & (ATTR_MODE | ATTR_UID | ATTR_GID | ATTR_FLAGS);
	CHANGING(inode,
		 is_about_rights || inode_type(inode) == S_IFLNK ? REVOKE_ALL : REVOKE_STATUS);
	long result = change_attributes(inode, change);
	inode_changed(inode);
	return result;
}

long inode_readlink(struct inode *inode, char *buffer)
{
	if (inode_type(inode) != S_IFLNK || !inode->ops->readlink)
		return -EINVAL;
	long len = TRY(inode->ops->readlink(inode, buffer));
	if (len >= ABI_PATH_MAX)
		return -ENAMETOOLONG;
	buffer[len] = '\0';
	return len;
}

long inode_getxattr(struct inode *inode, const char *name, void *value, size_t size)
{
	return inode->ops->getxattr ? inode->ops->getxattr(inode, name, value, size) : -EOPNOTSUPP;
}

long inode_setxattr(struct inode *inode, const char *name, const void *value, size_t size,
		    int flags)
{
	if (!inode->ops->setxattr)
		return -EOPNOTSUPP;
	CHANGING(inode, REVOKE_ALL);
	long result = inode->ops->setxattr(inode, name, value, size, flags);
	inode->lacks_capabilities = false;
	if (strcmp(name, ACL_ACCESS_XATTR) == 0)
		inode_expect_acl(inode);
	inode_changed(inode);
	return result;
}

long inode_listxattr(struct inode *inode, char *names, size_t size)
{
	return inode->ops->listxattr ? inode->ops->listxattr(inode, names, size) : 0;
}

bool inode_capable(const struct inode *inode, const struct cred *cred, int capability)
{
	return cred_capable_over(cred, READ_ONCE(inode->attr.uid), READ_ONCE(inode->attr.gid),
				 capability);
}

bool inode_is_owned_by(const struct inode *inode, const struct cred *cred)
{
	uid_t owner = READ_ONCE(inode->attr.uid);
	return owner == cred->fsuid || (cred_capable_in(cred, cred->user_ns, CAP_FOWNER) &&
					id_to_inside(&cred->user_ns->uids, owner) != ID_NONE);
}

static bool capabilities_grant(const struct inode *inode, const struct cred *cred, int access)
{
	mode_t mode = READ_ONCE(inode->attr.mode);
	bool only_looks = S_ISDIR(mode) ? !(access & W_OK) : access == R_OK;
	if (only_looks && inode_capable(inode, cred, CAP_DAC_READ_SEARCH))
		return true;
	if (access & X_OK && !S_ISDIR(mode) && !(mode & (S_IXUSR | S_IXGRP | S_IXOTH)))
		return false;
	return inode_capable(inode, cred, CAP_DAC_OVERRIDE);
}

long inode_permission_by_mode(const struct inode *inode, const struct cred *cred, int access)
{
	mode_t mode = READ_ONCE(inode->attr.mode);
	mode_t granted = mode;
	if (READ_ONCE(inode->attr.uid) == cred->fsuid)
		granted = mode >> 6;
	else if ((mode ^ mode >> 3) & (mode_t)access &&
		 cred_in_group(cred, READ_ONCE(inode->attr.gid)))
		granted = mode >> 3;
	return !((mode_t)access & ~granted) || capabilities_grant(inode, cred, access) ? 0
										       : -EACCES;
}

long inode_permission(struct inode *inode, const struct cred *cred, int access)
{
	if (inode->ops->permission)
		return inode->ops->permission(inode, cred, access);
	long result = -ENODATA;
	if (unlikely(acl_may_decide(inode, cred)))
		result = capabilities_grant(inode, cred, access)
				 ? 0
				 : acl_permission(inode, cred, access);
	return result == -ENODATA ? inode_permission_by_mode(inode, cred, access) : result;
}

long inode_may(struct inode *inode, const struct cred *cred, int access)
{
	mode_t type = inode_type(inode);
	if (access & W_OK && inode->fs->read_only &&
	    (type == S_IFREG || type == S_IFDIR || type == S_IFLNK))
		return -EROFS;
	if (access & W_OK && inode_has_flag(inode, INODE_IMMUTABLE))
		return -EPERM;
	return inode_permission(inode, cred, access);
}

long inode_add_writer(struct inode *inode)
{
	int writers = inode->writers;
	do {
		if (writers < 0)
			return -ETXTBSY;
	} while (!atomic_compare_exchange_weak(&inode->writers, &writers, writers + 1));
	return 0;
}
