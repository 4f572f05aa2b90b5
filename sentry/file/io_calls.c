// Syscalls that read, write, seek and flush.
#include <sys/uio.h>
#include <unistd.h>

#include "fs/pipe/pipe.h"
#include "fs/vfs/notify.h"
#include "sentry/file/fdtable.h"
#include "sentry/file/guest_path.h"
#include "sentry/mm/copy.h"
#include "sentry/pipe/splice.h"
#include "sentry/signal/signal.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"

#define OWN_POSITION ((off_t)-1)
#define RWF_KNOWN (RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_NOWAIT | RWF_APPEND | ABI_RWF_NOAPPEND)
// What sendfile and copy_file_range move at a time.
#define RELAY_PIECE (256UL << 10)

enum direction { READING, WRITING };

static long transfer(struct task *t, struct file *file, struct iobuf *buf, off_t pos,
		     unsigned flags, enum direction direction)
{
	off_t *at = pos == OWN_POSITION ? NULL : &pos;
	return direction == WRITING ? task_write(t, file, buf, at, flags)
				    : task_read(t, file, buf, at, flags);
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

static long check_range(off_t pos, size_t len)
{
	off_t end;
	return pos < 0 || (ssize_t)len < 0 || add_overflows(pos, len, &end) ? -EINVAL : 0;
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
	TRY(check_range(pos == OWN_POSITION ? READ_ONCE(file->pos) : pos, buf->left));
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

// One end of sendfile or copy_file_range.
struct relay_end {
	struct file *file;
	gaddr pos_at; // NULL for the file's own position
	off_t pos;
};

static long relay_end_fetch(struct task *t, struct relay_end *end)
{
	if (!gaddr_is_null(end->pos_at))
		return copy_in(t, &end->pos, end->pos_at, sizeof end->pos);
	end->pos = file_has_position(end->file) ? TRY(file_seek(end->file, 0, SEEK_CUR)) : 0;
	return 0;
}

static long relay_end_store(struct task *t, const struct relay_end *end)
{
	if (inode_type(end->file->inode) == S_IFCHR) // whose position never moves
		return 0;
	if (!gaddr_is_null(end->pos_at))
		return copy_out(t, end->pos_at, &end->pos, sizeof end->pos);
	return file_has_position(end->file) ? file_seek(end->file, end->pos, SEEK_SET) : 0;
}

// Moves `from` on only by what `to` has taken.
static long relay(struct task *t, struct relay_end *from, struct file *to, off_t *to_pos,
		  size_t len)
{
	len = MIN(len, ABI_RW_MAX);
	size_t size = MIN(len, RELAY_PIECE);
	SCRATCH char *bytes = mem_alloc_raw(t->account, size);
	if (!bytes)
		return -ENOMEM;
	size_t done = 0;
	while (done < len && !(done && t->waiter.interrupted)) {
		struct iobuf buf = iobuf_of(bytes, MIN(len - done, size));
		off_t pos = from->pos;
		long got = task_read(t, from->file, &buf, &pos, 0);
		long wrote = got > 0 ? splice_write(t, to, bytes, (size_t)got, to_pos, 0) : got;
		if (wrote <= 0)
			return done ? (long)done : wrote;
		from->pos += wrote;
		done += (size_t)wrote;
		if (wrote < got)
			break;
	}
	return (long)done;
}

static long send_to_file(struct task *t, struct relay_end *from, struct file *to, size_t len)
{
	TRY(check_range(READ_ONCE(to->pos), len));
	if (to->flags & O_APPEND || (!file_has_position(from->file) && !from->file->ops->seek))
		return -EINVAL;
	if (!len)
		return 0;
	if (!can_splice_from(from->file))
		return -EINVAL;
	if (can_splice_to(to))
		return relay(t, from, to, NULL, len);
	// That shows only if there is something to send.
	char first;
	struct iobuf buf = iobuf_of(&first, sizeof first);
	return TRY(file_pread(from->file, &buf, from->pos)) ? -EINVAL : 0;
}

long sys_sendfile(struct task *t, int to_fd, int from_fd, gaddr pos_at, size_t len)
{
	OWNED(file) source = fd_get(t->fds, from_fd);
	OWNED(file) target = fd_get(t->fds, to_fd);
	struct relay_end from = { source, pos_at };
	if (!source || !source->readable)
		return -EBADF;
	TRY(relay_end_fetch(t, &from));
	if (!gaddr_is_null(pos_at) && !file_has_position(source))
		return -ESPIPE;
	TRY(check_range(from.pos, len));
	if (!target || !target->writable)
		return -EBADF;
	len = MIN(len, ABI_RW_MAX);
	off_t *pos = file_has_position(source) ? &from.pos : NULL;
	long result = file_is_pipe(target) ? splice_to_pipe(t, source, pos, target, len)
					   : send_to_file(t, &from, target, len);
	if (result > 0 || !gaddr_is_null(pos_at))
		TRY(relay_end_store(t, &from));
	return result;
}

static long check_copy(const struct file *source, const struct file *target)
{
	if (inode_is_dir(source->inode) || inode_is_dir(target->inode))
		return -EISDIR;
	if (inode_type(source->inode) != S_IFREG || inode_type(target->inode) != S_IFREG)
		return -EINVAL;
	if (!source->readable || !target->writable || target->flags & O_APPEND)
		return -EBADF;
	return source->inode->attr.dev == target->inode->attr.dev ||
			       source->inode->fs == target->inode->fs
		       ? 0
		       : -EXDEV;
}

long sys_copy_file_range(struct task *t, int from_fd, gaddr from_at, int to_fd, gaddr to_at,
			 size_t len, unsigned flags)
{
	OWNED(file) source = fd_get(t->fds, from_fd);
	OWNED(file) target = fd_get(t->fds, to_fd);
	if (!source || !target)
		return -EBADF;
	struct relay_end from = { source, from_at };
	struct relay_end to = { target, to_at };
	TRY(relay_end_fetch(t, &from));
	TRY(relay_end_fetch(t, &to));
	if (flags)
		return -EINVAL;
	TRY(check_copy(source, target));
	if ((uint64_t)from.pos + len < (uint64_t)from.pos ||
	    (uint64_t)to.pos + len < (uint64_t)to.pos)
		return -EOVERFLOW;
	if (from.pos < 0 || to.pos < 0)
		return -EINVAL;
	struct attr attr;
	TRY(file_getattr(source, &attr));
	len = MIN(len, (size_t)MAX(attr.size - from.pos, 0L));
	uint64_t limit = task_limit(t, RLIMIT_FSIZE);
	if (len && (uint64_t)to.pos >= limit)
		signal_send_self(t, SIGXFSZ);
	limit = MIN(limit, (uint64_t)INT64_MAX);
	if (len && (uint64_t)to.pos >= limit)
		return -EFBIG;
	len = MIN(len, limit - (uint64_t)to.pos);
	if (source->inode == target->inode &&
	    (size_t)(MAX(from.pos, to.pos) - MIN(from.pos, to.pos)) < len)
		return -EINVAL;
	long done = TRY(relay(t, &from, target, &to.pos, len));
	TRY(relay_end_store(t, &from));
	TRY(relay_end_store(t, &to));
	return done;
}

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
