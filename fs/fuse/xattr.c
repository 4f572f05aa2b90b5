// Extended attributes.
#include <linux/limits.h>

#include "base/acl.h"
#include "fs/fuse/node.h"

// The ids in these would be the daemon's to choose. An overlay could copy such capabilities to a
// place where they count outside its user namespace.
static long check_name(const struct inode *inode, const char *name)
{
	TRY(fuse_check_caller(fusefs_of(inode)));
	bool is_refused =
		is_acl_xattr(name) || (inode->fs->owner->parent && !strcmp(name, CAPABILITY_XATTR));
	return is_refused ? -EOPNOTSUPP : 0;
}

static long unless_lacking(long result)
{
	return result == -ENOSYS ? -EOPNOTSUPP : result;
}

static long fetch(struct inode *inode, uint32_t opcode, struct cursor name, void *out, size_t size)
{
	struct fuse_getxattr_in in = { (uint32_t)MIN(size, (size_t)XATTR_SIZE_MAX) };
	struct message message = { .parts = { PART(in), name }, .reply_max = in.size };
	if (!size) {
		struct fuse_getxattr_out needed;
		TRY(fuse_ask(inode, opcode, message, &needed, sizeof needed));
		return MIN(needed.size, (uint32_t)XATTR_SIZE_MAX);
	}
	REPLY(reply);
	TRY(fuse_call(inode, opcode, message, &reply));
	size_t len = reply.body.left;
	return cur_bytes(&reply.body, out, len) ?: (long)len;
}

long fuse_getxattr(struct inode *inode, const char *name, void *value, size_t size)
{
	return check_name(inode, name)
		       ?: unless_lacking(fetch(inode, FUSE_GETXATTR, name_part(name), value, size));
}

long fuse_listxattr(struct inode *inode, char *names, size_t size)
{
	TRY(fuse_check_caller(fusefs_of(inode)));
	long len = fetch(inode, FUSE_LISTXATTR, cursor_of(NULL, 0), names, size);
	if (len == -ENOSYS)
		return 0;
	for (long at = 0; size && at < len;) {
		size_t name_len = strnlen(names + at, (size_t)(len - at));
		at += (long)name_len + 1;
		if (!name_len || name_len > XATTR_NAME_MAX || at > len)
			return -EIO;
	}
	return len;
}

long fuse_setxattr(struct inode *inode, const char *name, const void *value, size_t size, int flags)
{
	TRY(check_name(inode, name));
	struct fuse_setxattr_in in = { (uint32_t)size, (uint32_t)flags };
	struct message set = { .parts = { cursor_of(&in, FUSE_COMPAT_SETXATTR_IN_SIZE),
					  name_part(name), cursor_of(value, size) } };
	struct message removal = { .parts = { name_part(name) } };
	long result = fuse_call(inode, value ? FUSE_SETXATTR : FUSE_REMOVEXATTR,
				value ? set : removal, NULL);
	fuse_node_changed(inode);
	return unless_lacking(result);
}
