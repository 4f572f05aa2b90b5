// Syscalls that flush files or read ahead in them.
#include "fs/vfs/mount.h"
#include "sentry/fd/fdtable.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"

long sys_fsync(struct task *t, int fd)
{
	OWNED(file) file = fd_get(t->fds, fd);
	return file ? file_sync(file, false) : -EBADF;
}

long sys_fdatasync(struct task *t, int fd)
{
	OWNED(file) file = fd_get(t->fds, fd);
	return file ? file_sync(file, true) : -EBADF;
}

long sys_syncfs(struct task *t, int fd)
{
	OWNED(file) file = fd_get(t->fds, fd);
	return file ? filesystem_sync(file->inode->fs) : -EBADF;
}

long sys_sync(struct task *t)
{
	mount_ns_sync(t->ns->mount);
	return 0;
}

long sys_sync_file_range(struct task *t, int fd, off_t offset, off_t len, unsigned flags)
{
	enum { WAITS = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WAIT_AFTER };
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	off_t end;
	if (flags & ~(WAITS | SYNC_FILE_RANGE_WRITE) || offset < 0 || len < 0 ||
	    add_overflows(offset, len, &end))
		return -EINVAL;
	if (inode_type(file->inode) != S_IFREG && !inode_is_dir(file->inode))
		return -ESPIPE;
	bool must_be_written = flags & SYNC_FILE_RANGE_WRITE && flags & SYNC_FILE_RANGE_WAIT_AFTER;
	return must_be_written && file->ops->sync ? file_sync(file, true) : 0;
}

static void read_ahead(struct file *file, off_t offset, off_t len)
{
	if (file->ops->read_ahead)
		file->ops->read_ahead(file, offset, len);
}

// Other advice changes nothing, since the page cache is the host's.
long sys_fadvise64(struct task *t, int fd, off_t offset, off_t len, int advice)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	if (inode_type(file->inode) == S_IFIFO)
		return -ESPIPE;
	if (offset < 0 || len < 0 || advice < POSIX_FADV_NORMAL || advice > POSIX_FADV_NOREUSE)
		return -EINVAL;
	if (advice == POSIX_FADV_WILLNEED)
		read_ahead(file, offset, len);
	return 0;
}

long sys_readahead(struct task *t, int fd, off_t offset, size_t len)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file || !file->readable)
		return -EBADF;
	if (inode_type(file->inode) != S_IFREG || offset < 0 || (off_t)len < 0)
		return -EINVAL;
	read_ahead(file, offset, (off_t)len);
	return 0;
}
