// Obeying, changing and inheriting access control lists.
//
// Theory of operation
//
// A filesystem keeps a list as it keeps any extended attribute, and need not understand it. Three
// of an access list's entries repeat the mode. They are taken from the mode whenever the list is
// read, so a chmod has nothing else to change.
//
// Few files have a list, and reading one may take a request to the gofer. So a check reads it only
// while inode.acl_hints says that there may be one. Lists are not cached.
#include "fs/vfs/acl.h"

#include <linux/limits.h>

#include "fs/vfs/internal.h"

enum { USUAL_SIZE = 256 };

static bool is_access_list(const char *name)
{
	return strcmp(name, ACL_ACCESS_XATTR) == 0;
}

static long fetch(struct inode *inode, const char *name, struct acl **out)
{
	UNZEROED char usual[USUAL_SIZE];
	SCRATCH char *large = NULL;
	long len = inode_getxattr(inode, name, usual, sizeof usual);
	if (len == -ERANGE) {
		large = mem_alloc_raw(inode->fs->account, XATTR_SIZE_MAX);
		len = large ? inode_getxattr(inode, name, large, XATTR_SIZE_MAX) : -ENOMEM;
	}
	if (len < 0)
		return len;
	SCRATCH struct acl *acl = NULL;
	long result = acl_parse(inode->fs->account, cursor_of(large ?: usual, (size_t)len), &acl);
	if (result == -ENOMEM)
		return result;
	if (result < 0 || !acl_is_valid(acl)) // as an image may have it
		return -EINVAL;
	*out = MOVE(acl);
	return 0;
}

long inode_get_acl(struct inode *inode, const char *name, struct acl **out)
{
	if (inode_type(inode) == S_IFLNK)
		return -EOPNOTSUPP;
	TRY(fetch(inode, name, out));
	if (is_access_list(name))
		acl_set_mode(*out, READ_ONCE(inode->attr.mode));
	return 0;
}

static bool is_absent(long result)
{
	return result == -ENODATA || result == -EOPNOTSUPP;
}

static long store(struct inode *inode, const char *name, const struct acl *acl)
{
	if (!acl->count || (is_access_list(name) && acl_is_plain(acl))) {
		// Looking first spares an overlay its copy, and `cp -p` does this to every file.
		long result = inode_getxattr(inode, name, NULL, 0);
		if (result >= 0)
			result = inode_setxattr(inode, name, NULL, 0, 0);
		return is_absent(result) ? 0 : result;
	}
	SCRATCH void *value = mem_alloc_raw(inode->fs->account, acl_size(acl));
	if (!value)
		return -ENOMEM;
	acl_encode(acl, value);
	return inode_setxattr(inode, name, value, acl_size(acl), 0);
}

long inode_set_acl(struct inode *inode, const struct cred *cred, const char *name,
		   const struct acl *acl)
{
	if (!inode->ops->setxattr || inode_type(inode) == S_IFLNK)
		return -EOPNOTSUPP;
	if (!is_access_list(name) && !inode_is_dir(inode))
		return acl->count ? -EACCES : 0;
	if (!inode_is_owned_by(inode, cred))
		return -EPERM;
	if (acl->count && !acl_is_valid(acl))
		return -EINVAL;
	TRY(store(inode, name, acl));
	if (!acl->count || !is_access_list(name))
		return 0;
	mode_t kept = READ_ONCE(inode->attr.mode) & (S_ISUID | S_ISGID | S_ISVTX);
	if (!may_keep_setgid(inode, cred, READ_ONCE(inode->attr.gid)))
		kept &= ~S_ISGID;
	return inode_setattr(inode, &(struct attr_change){ ATTR_MODE, kept | acl_mode(acl) });
}

// For anyone but the owner. A user's own entry is final, and any one of their groups is enough.
static bool acl_grants(const struct acl *acl, gid_t file_group, const struct cred *cred, int access)
{
	mode_t mask = acl_mode(acl) >> 3;
	bool is_in_a_group = false;
	for (const struct acl_entry *entry = acl->entries; entry->tag != ACL_OTHER; entry++) {
		bool suffices = !((mode_t)access & ~(entry->permissions & mask));
		if (entry->tag == ACL_USER && entry->id == cred->fsuid)
			return suffices;
		if (!(entry->tag & (ACL_GROUP_OBJ | ACL_GROUP)) ||
		    !cred_in_group(cred, entry->tag == ACL_GROUP ? entry->id : file_group))
			continue;
		if (suffices)
			return true;
		is_in_a_group = true;
	}
	return !is_in_a_group && !((mode_t)access & ~acl_mode(acl));
}

long acl_permission(struct inode *inode, const struct cred *cred, int access)
{
	uint32_t hints = inode->acl_hints;
	SCRATCH struct acl *acl = NULL;
	long result = inode_get_acl(inode, ACL_ACCESS_XATTR, &acl);
	if (is_absent(result)) {
		atomic_compare_exchange_strong(&inode->acl_hints, &hints, 0);
		return -ENODATA;
	}
	TRY(result);
	return acl_grants(acl, READ_ONCE(inode->attr.gid), cred, access) ? 0 : -EACCES;
}

long acl_prepare_new(struct inode *dir, mode_t umask, mode_t *mode, struct acl **out)
{
	if (S_ISLNK(*mode))
		return 0;
	long result = fetch(dir, ACL_DEFAULT_XATTR, out);
	if (result < 0 && !is_absent(result) && result != -ESTALE) // the create will find that too
		return result;
	*mode &= result < 0 ? ~umask : acl_mode(*out) | ~ACCESSPERMS;
	return 0;
}

long acl_inherit(struct inode *inode, const struct acl *defaults)
{
	if (!defaults || inode->fs->ops->inherits_acls)
		return 0;
	TRY(store(inode, ACL_ACCESS_XATTR, defaults));
	return inode_is_dir(inode) ? store(inode, ACL_DEFAULT_XATTR, defaults) : 0;
}
