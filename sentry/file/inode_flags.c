// Three interfaces to the same flags: FS_IOC_GETFLAGS, FS_IOC_FSGETXATTR and file_getattr.
//
// Linux: as on tmpfs, no file has an extent size or a project.
#include "sentry/file/inode_flags.h"

#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/path.h"

#define ABI_FS_IOC_GETFLAGS 0x80086601
#define ABI_FS_IOC_SETFLAGS 0x40086602
#define ABI_FS_IOC_FSGETXATTR 0x801c581f
#define ABI_FS_IOC_FSSETXATTR 0x401c5820

// The kernel's struct file_attr and struct fsxattr. They number the flags in another way.
struct file_attr {
	uint64_t flags;
	uint32_t extent_size, extent_count, project, copy_extent_size;
};
struct extended_flags {
	uint32_t flags, extent_size, extent_count, project, copy_extent_size, unused[2];
};

static const struct {
	uint8_t plain, extended;
} numberings[] = { { INODE_IMMUTABLE, 0x08 },
		   { INODE_APPEND, 0x10 },
		   { INODE_NOATIME, 0x40 },
		   { INODE_NODUMP, 0x80 } };

static long flags_of(const struct path *path)
{
	struct attr attr;
	TRY(inode_getattr(path_inode(path), false, &attr));
	return attr.flags;
}

static long extended_flags_of(const struct path *path)
{
	long plain = TRY(flags_of(path)), extended = 0;
	for (size_t i = 0; i < ARRAY_SIZE(numberings); i++)
		extended |= plain & numberings[i].plain ? numberings[i].extended : 0;
	return extended;
}

static long extended_flags_set(const struct path *path, struct file_attr asked)
{
	unsigned plain = 0;
	for (size_t i = 0; i < ARRAY_SIZE(numberings); i++) {
		plain |= asked.flags & numberings[i].extended ? numberings[i].plain : 0;
		asked.flags &= ~(uint64_t)numberings[i].extended;
	}
	if (asked.flags || asked.extent_size || asked.project || asked.copy_extent_size)
		plain |= ~(unsigned)INODE_FLAGS; // to be refused after the checks of rights
	return path_set_flags(path, task_current()->cred, plain);
}

long inode_flags_ioctl(struct file *file, unsigned request, struct iobuf *memory)
{
	struct extended_flags x = { 0 };
	switch (request) {
	case ABI_FS_IOC_GETFLAGS:
		x.flags = (uint32_t)TRY(flags_of(&file->path));
		return ioctl_put(memory, &x.flags, sizeof x.flags);
	case ABI_FS_IOC_SETFLAGS:
		TRY(ioctl_get(memory, &x.flags, sizeof x.flags));
		return path_set_flags(&file->path, task_current()->cred, x.flags);
	case ABI_FS_IOC_FSGETXATTR:
		x.flags = (uint32_t)TRY(extended_flags_of(&file->path));
		return ioctl_put(memory, &x, sizeof x);
	case ABI_FS_IOC_FSSETXATTR:
		TRY(ioctl_get(memory, &x, sizeof x));
		return extended_flags_set(&file->path,
					  (struct file_attr){ x.flags, x.extent_size, 0, x.project,
							      x.copy_extent_size });
	default:
		return -ENOTTY;
	}
}

static long resolve(struct task *t, int dirfd, gaddr text, size_t size, unsigned flags,
		    struct path *out)
{
	if (flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH))
		return -EINVAL;
	if (size < sizeof(struct file_attr) || size > ABI_PAGE)
		return size > ABI_PAGE ? -E2BIG : -EINVAL;
	TRY(guest_path_resolve(t, dirfd, text, flags, out));
	mode_t type = inode_type(path_inode(out));
	return type == S_IFREG || type == S_IFDIR ? 0 : -EOPNOTSUPP;
}

long sys_file_getattr(struct task *t, int dirfd, gaddr text, gaddr out, size_t size, unsigned flags)
{
	OWNED_PATH(path);
	TRY(resolve(t, dirfd, text, size, flags, &path));
	struct file_attr shown = { (uint64_t)TRY(extended_flags_of(&path)) };
	struct iobuf buf = iobuf_of_guest(t, out, size);
	TRY(ioctl_put(&buf, &shown, sizeof shown));
	size -= sizeof shown;
	return iobuf_zero(&buf, size) == (long)size ? 0 : -EFAULT;
}

long sys_file_setattr(struct task *t, int dirfd, gaddr text, gaddr at, size_t size, unsigned flags)
{
	OWNED_PATH(path);
	TRY(resolve(t, dirfd, text, size, flags, &path));
	struct file_attr asked;
	TRY(copy_struct_in(t, &asked, sizeof asked, at, size));
	return extended_flags_set(&path, asked);
}
