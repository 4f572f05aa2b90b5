// Extended attributes of tmpfs inodes.
#include <string.h>
#include <sys/xattr.h>

#include "fs/tmpfs/node.h"

// The names of one inode must fit one listxattr, which also bounds a search.
enum { NAME_BYTES_MAX = 64 << 10 };

struct xattr {
	struct list_node node;
	size_t name_size, value_size;
	char bytes[]; // the name with its NUL, and then the value
};

static struct xattr *xattr_find_locked(struct inode *inode, const char *name)
{
	LIST_FOR_EACH(xattr, &node_of(inode)->xattrs, struct xattr, node)
		if (!strcmp(xattr->bytes, name))
			return xattr;
	return NULL;
}

long tmpfs_getxattr(struct inode *inode, const char *name, void *value, size_t size)
{
	GUARD(&tmpfs_of(inode)->lock);
	const struct xattr *xattr = xattr_find_locked(inode, name);
	if (!xattr)
		return -ENODATA;
	if (size && size < xattr->value_size)
		return -ERANGE;
	if (size)
		memcpy(value, xattr->bytes + xattr->name_size, xattr->value_size);
	return (long)xattr->value_size;
}

long tmpfs_setxattr(struct inode *inode, const char *name, const void *value, size_t size,
		    int flags)
{
	struct tmpfs_node *node = node_of(inode);
	size_t name_size = strlen(name) + 1;
	SCRATCH struct xattr *fresh = NULL;
	if (value) {
		fresh = mem_alloc_object(inode->fs->account, USE_NAMES,
					 sizeof *fresh + name_size + size);
		if (!fresh)
			return -ENOSPC;
		fresh->name_size = name_size;
		fresh->value_size = size;
		memcpy(mempcpy(fresh->bytes, name, name_size), value, size);
	}
	GUARD(&tmpfs_of(inode)->lock);
	struct xattr *old = xattr_find_locked(inode, name);
	if (old && flags & XATTR_CREATE)
		return -EEXIST;
	if (!old && (flags & XATTR_REPLACE || !value))
		return -ENODATA;
	if (!old && node->xattr_bytes + name_size > NAME_BYTES_MAX)
		return -ENOSPC;
	if (old) {
		list_remove(&node->xattrs, &old->node);
		node->xattr_bytes -= name_size;
		mem_free(old);
	}
	if (fresh) {
		list_append(&node->xattrs, &MOVE(fresh)->node);
		node->xattr_bytes += name_size;
	}
	GUARD(&inode->attr_lock);
	inode->attr.ctime = attr_now();
	return 0;
}

long tmpfs_listxattr(struct inode *inode, char *names, size_t size)
{
	struct tmpfs_node *node = node_of(inode);
	GUARD(&tmpfs_of(inode)->lock);
	if (size && size < node->xattr_bytes)
		return -ERANGE;
	if (size)
		LIST_FOR_EACH(xattr, &node->xattrs, struct xattr, node)
			names = mempcpy(names, xattr->bytes, xattr->name_size);
	return (long)node->xattr_bytes;
}

void tmpfs_xattrs_free(struct tmpfs_node *node)
{
	LIST_FOR_EACH(xattr, &node->xattrs, struct xattr, node)
		mem_free(xattr);
}
