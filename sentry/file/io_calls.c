// Syscalls that read, write and seek.
#include <sys/uio.h>

#include "fs/vfs/notify.h"
#include "sentry/fd/fdtable.h"
#include "sentry/file/io.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

#define OWN_POSITION ((off_t)-1)
#define RWF_KNOWN (RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_NOWAIT | RWF_APPEND | ABI_RWF_NOAPPEND)

enum direction { READING, WRITING };

static long transfer(struct task *t, struct file *file, struct iobuf *buf, off_t pos,
		     unsigned flags, enum direction direction)
{
	off_t *at = pos == OWN_POSITION ? NULL : &pos;
	if (direction == READING)
		return task_read(t, file, buf, at, flags);
	iobuf_skip(buf, t->waiter.call.done);
	long result = task_write(t, file, buf, at, flags);
	bool waits = file->ops->poll && !file->ops->writes_singly && !(file->flags & O_NONBLOCK) &&
		     !(flags & RWF_NOWAIT);
	return call_add_progress(result, waits && buf->left);
}

// What Linux checks before it looks at the buffer.
static long check_file(const struct file *file, off_t pos, enum direction direction)
{
	if (!file)
		return -EBADF;
	if (pos != OWN_POSITION && !file_has_position(file))
		return -ESPIPE;
	const struct file_ops *ops = file->ops;
	if (!(direction == WRITING ? file->writable : file->readable))
		return -EBADF;
	if (direction == WRITING)
		return ops->write || ops->pwrite ? 0 : -EINVAL;
	return ops->read || ops->pread || inode_is_dir(file->inode) ? 0 : -EINVAL;
}

static long transfer_one(struct task *t, int fd, gaddr start, size_t len, off_t pos,
			 enum direction direction)
{
	OWNED(file) file = fd_get(t->fds, fd);
	TRY(check_file(file, pos, direction));
	if (!guest_range_is_valid(start, len))
		return -EFAULT;
	struct iobuf buf = iobuf_of_guest(t, start, len);
	return transfer(t, file, &buf, pos, 0, direction);
}

static long transfer_singly(struct task *t, struct file *file, const struct iobuf *buf, off_t pos,
			    enum direction direction)
{
	size_t done = 0;
	for (size_t i = 0; done < buf->left; i++) {
		struct span span = buf->spans ? buf->spans[i] : buf->only;
		if (i && !span.len)
			continue;
		struct iobuf piece = iobuf_of_guest(t, gaddr_of(span.address), span.len);
		off_t at = pos == OWN_POSITION ? pos : pos + (off_t)done;
		long moved = transfer(t, file, &piece, at, 0, direction);
		if (moved < 0)
			return done ? (long)done : moved;
		done += (size_t)moved;
		if ((size_t)moved < span.len)
			break;
	}
	return (long)done;
}

static long transfer_checked(struct task *t, struct file *file, struct iobuf *buf, off_t pos,
			     unsigned flags, enum direction direction)
{
	TRY(io_range_check(pos == OWN_POSITION ? READ_ONCE(file->pos) : pos, buf->left));
	bool singly = direction == WRITING ? file->ops->writes_singly
					   : file->ops->reads_singly || inode_is_dir(file->inode);
	if (flags & ~(singly ? RWF_HIPRI : RWF_KNOWN))
		return -EOPNOTSUPP;
	if (singly)
		return transfer_singly(t, file, buf, pos, direction);
	if (flags & RWF_APPEND && flags & ABI_RWF_NOAPPEND)
		return -EINVAL;
	return transfer(t, file, buf, pos, flags, direction);
}

static long transfer_many(struct task *t, int fd, gaddr array, size_t count, off_t pos,
			  unsigned flags, enum direction direction)
{
	if (pos < OWN_POSITION)
		return -EINVAL;
	OWNED(file) file = fd_get(t->fds, fd);
	TRY(check_file(file, pos, direction));
	GUEST_IOVECS(iovecs);
	TRY(guest_iovecs_fetch(t, array, count, &iovecs));
	long result =
		iovecs.buf.left ? transfer_checked(t, file, &iovecs.buf, pos, flags, direction) : 0;
	if (result == 0 && direction == READING) // as Linux does only for a vector
		notify_file(file, IN_ACCESS);
	return result;
}

long sys_read(struct task *t, int fd, gaddr buf, size_t len)
{
	return transfer_one(t, fd, buf, len, OWN_POSITION, READING);
}

long sys_write(struct task *t, int fd, gaddr buf, size_t len)
{
	return transfer_one(t, fd, buf, len, OWN_POSITION, WRITING);
}

long sys_pread64(struct task *t, int fd, gaddr buf, size_t len, off_t pos)
{
	return pos < 0 ? -EINVAL : transfer_one(t, fd, buf, len, pos, READING);
}

long sys_pwrite64(struct task *t, int fd, gaddr buf, size_t len, off_t pos)
{
	return pos < 0 ? -EINVAL : transfer_one(t, fd, buf, len, pos, WRITING);
}

long sys_readv(struct task *t, int fd, gaddr array, size_t count)
{
	return transfer_many(t, fd, array, count, OWN_POSITION, 0, READING);
}

long sys_writev(struct task *t, int fd, gaddr array, size_t count)
{
	return transfer_many(t, fd, array, count, OWN_POSITION, 0, WRITING);
}

long sys_preadv(struct task *t, int fd, gaddr array, size_t count, off_t pos)
{
	return pos < 0 ? -EINVAL : transfer_many(t, fd, array, count, pos, 0, READING);
}

long sys_pwritev(struct task *t, int fd, gaddr array, size_t count, off_t pos)
{
	return pos < 0 ? -EINVAL : transfer_many(t, fd, array, count, pos, 0, WRITING);
}

long sys_preadv2(struct task *t, int fd, gaddr array, size_t count, off_t pos, long pos_high,
		 unsigned flags)
{
	return transfer_many(t, fd, array, count, pos, flags, READING);
}

long sys_pwritev2(struct task *t, int fd, gaddr array, size_t count, off_t pos, long pos_high,
		  unsigned flags)
{
	return transfer_many(t, fd, array, count, pos, flags, WRITING);
}

long sys_lseek(struct task *t, int fd, off_t offset, int whence)
{
	OWNED(file) file = fd_get(t->fds, fd);
	return file ? file_seek(file, offset, whence) : -EBADF;
}
