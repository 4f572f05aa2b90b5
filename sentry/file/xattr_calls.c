// Extended attributes.
//
// Linux:   as xattr(7), with only access control lists in the system namespace.
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/acl.h"
#include "fs/vfs/notify.h"
#include "sentry/file/xattr_ids.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/path.h"

// What a call acts on: a pathname, or else a descriptor.
struct subject {
	bool is_open;
	int fd;
	gaddr text;
	unsigned at_flags;
};

static struct subject followed(gaddr text)
{
	return (struct subject){ .text = text };
}

static struct subject not_followed(gaddr text)
{
	return (struct subject){ .text = text, .at_flags = AT_SYMLINK_NOFOLLOW };
}

static struct subject opened(int fd)
{
	return (struct subject){ .is_open = true, .fd = fd };
}

static long subject_resolve(struct task *t, struct subject subject, struct path *out)
{
	return subject.is_open
		       ? fd_resolve(t, subject.fd, out)
		       : guest_path_resolve(t, AT_FDCWD, subject.text, subject.at_flags, out);
}

static long name_fetch(struct task *t, gaddr at, char name[XATTR_NAME_MAX + 1])
{
	long len = copy_string_in(t, name, at, XATTR_NAME_MAX + 1);
	return len == 0 || len == -ENAMETOOLONG ? -ERANGE : len;
}

static bool starts_with(const char *name, const char *prefix)
{
	return !strncmp(name, prefix, strlen(prefix));
}

static long may_use_user_name(struct inode *inode, const struct cred *cred, bool changes)
{
	if (inode_type(inode) != S_IFREG && !inode_is_dir(inode))
		return changes ? -EPERM : -ENODATA;
	if (changes && inode_is_dir(inode) && READ_ONCE(inode->attr.mode) & S_ISVTX &&
	    !inode_is_owned_by(inode, cred))
		return -EPERM;
	return inode_may(inode, cred, changes ? W_OK : R_OK);
}

static long may_use(struct inode *inode, const struct cred *cred, const char *name, bool changes)
{
	if (starts_with(name, "user.")) {
		TRY(may_use_user_name(inode, cred, changes));
	} else if (starts_with(name, "trusted.")) {
		if (!cred_capable(cred, CAP_SYS_ADMIN))
			return changes ? -EPERM : -ENODATA;
	} else if (starts_with(name, "security.")) {
		if (changes && !cred_capable(cred, CAP_SYS_ADMIN))
			return -EPERM;
	} else {
		if (!starts_with(name, "system."))
			TRY(inode_may(inode, cred, changes ? W_OK : R_OK));
		return -EOPNOTSUPP;
	}
	return strchr(name, '.')[1] || !inode->ops->getxattr ? 0 : -EINVAL;
}

// A NULL value removes it.
static long change(struct task *t, struct subject subject, const char *name, const void *value,
		   size_t size, int flags)
{
	OWNED_PATH(path);
	TRY(subject_resolve(t, subject, &path));
	TRY(mount_check_writable(path.mount));
	struct inode *inode = path_inode(&path);
	if (inode_has_flag(inode, INODE_PROTECTED))
		return -EPERM;
	TRY(xattr_holds_ids(name) ? xattr_ids_set(inode, t->cred, name, value, size, flags)
				  : may_use(inode, t->cred, name, true) ?: inode_setxattr(inode, name, value, size, flags));
	notify_path(&path, IN_ATTRIB);
	return 0;
}

static long set(struct task *t, struct subject subject, gaddr name_at, gaddr value_at, size_t size,
		int flags)
{
	if (flags & ~(XATTR_CREATE | XATTR_REPLACE))
		return -EINVAL;
	char name[XATTR_NAME_MAX + 1];
	TRY(name_fetch(t, name_at, name));
	if (size > XATTR_SIZE_MAX)
		return -E2BIG;
	SCRATCH char *value = mem_alloc_raw(t->account, size);
	if (!value)
		return -ENOMEM;
	TRY(copy_in(t, value, value_at, size));
	return change(t, subject, name, value, size, flags);
}

static long drop(struct task *t, struct subject subject, gaddr name_at)
{
	char name[XATTR_NAME_MAX + 1];
	TRY(name_fetch(t, name_at, name));
	return change(t, subject, name, NULL, 0, 0);
}

static long get(struct task *t, struct subject subject, gaddr name_at, gaddr out, size_t size)
{
	char name[XATTR_NAME_MAX + 1];
	TRY(name_fetch(t, name_at, name));
	OWNED_PATH(path);
	TRY(subject_resolve(t, subject, &path));
	struct inode *inode = path_inode(&path);
	bool holds_ids = xattr_holds_ids(name);
	if (!holds_ids)
		TRY(may_use(inode, t->cred, name, false));
	size = MIN(size, (size_t)XATTR_SIZE_MAX);
	SCRATCH char *value = mem_alloc_raw(t->account, size);
	if (!value)
		return -ENOMEM;
	long len = TRY(holds_ids ? xattr_ids_get(inode, t->cred, name, value, size)
				 : inode_getxattr(inode, name, value, size));
	TRY(copy_out(t, out, value, MIN(size, (size_t)len)));
	return len;
}

static long list(struct task *t, struct subject subject, gaddr out, size_t size)
{
	OWNED_PATH(path);
	TRY(subject_resolve(t, subject, &path));
	SCRATCH char *names = mem_alloc_raw(t->account, XATTR_LIST_MAX + 1);
	if (!names)
		return -ENOMEM;
	long total = inode_listxattr(path_inode(&path), names, XATTR_LIST_MAX);
	if (total < 0)
		return total == -ERANGE ? -E2BIG : total;
	names[total] = '\0';
	bool sees_trusted = cred_capable(t->cred, CAP_SYS_ADMIN);
	size_t kept = 0;
	for (size_t at = 0, len; at < (size_t)total; at += len) {
		len = strlen(names + at) + 1;
		if ((starts_with(names + at, "system.") && !is_acl_xattr(names + at)) ||
		    (!sees_trusted && starts_with(names + at, "trusted.")))
			continue;
		memmove(names + kept, names + at, len);
		kept += len;
	}
	if (size && size < kept)
		return -ERANGE;
	TRY(copy_out(t, out, names, MIN(size, kept)));
	return (long)kept;
}

long sys_setxattr(struct task *t, gaddr text, gaddr name, gaddr value, size_t size, int flags)
{
	return set(t, followed(text), name, value, size, flags);
}

long sys_lsetxattr(struct task *t, gaddr text, gaddr name, gaddr value, size_t size, int flags)
{
	return set(t, not_followed(text), name, value, size, flags);
}

long sys_fsetxattr(struct task *t, int fd, gaddr name, gaddr value, size_t size, int flags)
{
	return set(t, opened(fd), name, value, size, flags);
}

long sys_getxattr(struct task *t, gaddr text, gaddr name, gaddr out, size_t size)
{
	return get(t, followed(text), name, out, size);
}

long sys_lgetxattr(struct task *t, gaddr text, gaddr name, gaddr out, size_t size)
{
	return get(t, not_followed(text), name, out, size);
}

long sys_fgetxattr(struct task *t, int fd, gaddr name, gaddr out, size_t size)
{
	return get(t, opened(fd), name, out, size);
}

long sys_listxattr(struct task *t, gaddr text, gaddr out, size_t size)
{
	return list(t, followed(text), out, size);
}

long sys_llistxattr(struct task *t, gaddr text, gaddr out, size_t size)
{
	return list(t, not_followed(text), out, size);
}

long sys_flistxattr(struct task *t, int fd, gaddr out, size_t size)
{
	return list(t, opened(fd), out, size);
}

long sys_removexattr(struct task *t, gaddr text, gaddr name)
{
	return drop(t, followed(text), name);
}

long sys_lremovexattr(struct task *t, gaddr text, gaddr name)
{
	return drop(t, not_followed(text), name);
}

long sys_fremovexattr(struct task *t, int fd, gaddr name)
{
	return drop(t, opened(fd), name);
}
