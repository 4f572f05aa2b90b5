// Linux:   as acl(5), and "Namespaced file capabilities" in capabilities(7).
#include "sentry/file/xattr_ids.h"

#include "fs/vfs/acl.h"

bool xattr_holds_ids(const char *name)
{
	return is_acl_xattr(name) || strcmp(name, CAPABILITY_XATTR) == 0;
}

// False if an id has no mapping.
static bool acl_map(struct acl *acl, const struct user_ns *ns,
		    uint32_t (*map)(const struct id_map *, uint32_t))
{
	bool is_whole = true;
	for (struct acl_entry *entry = acl->entries; entry < acl->entries + acl->count; entry++) {
		if (!acl_entry_has_id(entry))
			continue;
		entry->id = map(entry->tag == ACL_USER ? &ns->uids : &ns->gids, entry->id);
		is_whole &= entry->id != ID_NONE;
	}
	return is_whole;
}

static long acl_get(struct inode *inode, const struct cred *cred, const char *name, void *value,
		    size_t size)
{
	SCRATCH struct acl *acl = NULL;
	TRY(inode_get_acl(inode, name, &acl));
	if (size && size < acl_size(acl))
		return -ERANGE;
	acl_map(acl, cred->user_ns, id_to_inside);
	if (size)
		acl_encode(acl, value);
	return (long)acl_size(acl);
}

static long acl_set(struct inode *inode, const struct cred *cred, const char *name,
		    struct cursor value)
{
	SCRATCH struct acl *acl = NULL;
	TRY(acl_parse(inode->fs->account, value, &acl));
	return acl_map(acl, cred->user_ns, id_to_global) ? inode_set_acl(inode, cred, name, acl)
							 : -EINVAL;
}

// Revision 3 names the user who must be root for them to count. In revision 2 that is user 0.
static bool capabilities_are_valid(const struct vfs_ns_cap_data *data, size_t size)
{
	uint32_t revision = data->magic_etc & ~VFS_CAP_FLAGS_EFFECTIVE;
	return (revision == VFS_CAP_REVISION_2 && size == XATTR_CAPS_SZ_2) ||
	       (revision == VFS_CAP_REVISION_3 && size == XATTR_CAPS_SZ_3);
}

// Gives the size.
static size_t capabilities_set_root(struct vfs_ns_cap_data *data, uid_t root)
{
	data->magic_etc &= VFS_CAP_FLAGS_EFFECTIVE;
	data->magic_etc |= root ? VFS_CAP_REVISION_3 : VFS_CAP_REVISION_2;
	data->rootid = root;
	return root ? XATTR_CAPS_SZ_3 : XATTR_CAPS_SZ_2;
}

static long capabilities_get(struct inode *inode, const struct user_ns *ns, void *value,
			     size_t size)
{
	struct vfs_ns_cap_data data = { 0 };
	long stored = inode_getxattr(inode, CAPABILITY_XATTR, &data, sizeof data);
	if (stored == -ERANGE || !capabilities_are_valid(&data, (size_t)TRY(stored)))
		return -EINVAL;
	uid_t root = id_to_inside(&ns->uids, data.rootid);
	if (root == ID_NONE && !is_root_of_an_ancestor(ns, data.rootid))
		return -EOVERFLOW;
	size_t len = capabilities_set_root(&data, root == ID_NONE ? 0 : root);
	if (size && size < len)
		return -ERANGE;
	if (size)
		memcpy(value, &data, len);
	return (long)len;
}

static long capabilities_set(struct inode *inode, const struct cred *cred, const void *value,
			     size_t size, int flags)
{
	struct vfs_ns_cap_data data = { 0 };
	if (value)
		memcpy(&data, value, MIN(size, sizeof data));
	if (value && !capabilities_are_valid(&data, size))
		return -EINVAL;
	if (!inode_capable(inode, cred, CAP_SETFCAP))
		return -EPERM;
	if (!value)
		return inode_setxattr(inode, CAPABILITY_XATTR, NULL, 0, 0);
	uid_t root = id_to_global(&cred->user_ns->uids, data.rootid);
	if (root == ID_NONE)
		return -EINVAL;
	size = capabilities_set_root(&data, root);
	return inode_setxattr(inode, CAPABILITY_XATTR, &data, size, flags);
}

long xattr_ids_get(struct inode *inode, const struct cred *cred, const char *name, void *value,
		   size_t size)
{
	return is_acl_xattr(name) ? acl_get(inode, cred, name, value, size)
				  : capabilities_get(inode, cred->user_ns, value, size);
}

long xattr_ids_set(struct inode *inode, const struct cred *cred, const char *name,
		   const void *value, size_t size, int flags)
{
	return is_acl_xattr(name) ? acl_set(inode, cred, name, cursor_of(value, size))
				  : capabilities_set(inode, cred, value, size, flags);
}
