// sendfile and copy_file_range.
#include <unistd.h>

#include "fs/pipe/pipe.h"
#include "fs/vfs/notify.h"
#include "sentry/fd/fdtable.h"
#include "sentry/file/io.h"
#include "sentry/file/splice.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/signal.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

// The most that sendfile and copy_file_range copy in one step.
#define COPY_PIECE (256UL << 10)

// One end of sendfile or copy_file_range.
struct copy_end {
	struct file *file;
	gaddr pos_at; // NULL for the file's own position
	off_t pos;
};

static long copy_end_fetch(struct task *t, struct copy_end *end)
{
	if (!gaddr_is_null(end->pos_at))
		return copy_in(t, &end->pos, end->pos_at, sizeof end->pos);
	end->pos = file_has_position(end->file) ? TRY(file_seek(end->file, 0, SEEK_CUR)) : 0;
	return 0;
}

static long copy_end_store(struct task *t, const struct copy_end *end)
{
	if (inode_type(end->file->inode) == S_IFCHR) // whose position never moves
		return 0;
	if (!gaddr_is_null(end->pos_at))
		return copy_out(t, end->pos_at, &end->pos, sizeof end->pos);
	return file_has_position(end->file) ? file_seek(end->file, end->pos, SEEK_SET) : 0;
}

// Moves `from` on only by what `to` has taken.
static long copy_between(struct task *t, struct copy_end *from, struct file *to, off_t *to_pos,
			 size_t len)
{
	len = MIN(len, ABI_RW_MAX);
	size_t size = MIN(len, COPY_PIECE);
	SCRATCH char *bytes = mem_alloc_raw(t->account, size);
	if (!bytes)
		return -ENOMEM;
	size_t done = 0;
	while (done < len && !(done && waiter_has_signal(&t->waiter))) {
		struct iobuf buf = iobuf_of(bytes, MIN(len - done, size));
		off_t pos = from->pos;
		long got = task_read(t, from->file, &buf, &pos, RWF_UNREPORTED);
		long wrote = got;
		if (got > 0)
			wrote = splice_write(t, to, bytes, (size_t)got, to_pos, RWF_UNREPORTED);
		if (wrote <= 0 && !done)
			return wrote;
		if (wrote <= 0)
			break;
		from->pos += wrote;
		done += (size_t)wrote;
		if (wrote < got)
			break;
	}
	if (done) {
		notify_file(from->file, IN_ACCESS);
		notify_file(to, IN_MODIFY);
	}
	return (long)done;
}

static long send_to_file(struct task *t, struct copy_end *from, struct file *to, size_t len)
{
	TRY(io_range_check(READ_ONCE(to->pos), len));
	if (to->flags & O_APPEND || (!file_has_position(from->file) && !from->file->ops->seek))
		return -EINVAL;
	if (!len)
		return 0;
	if (!can_splice_from(from->file))
		return -EINVAL;
	if (can_splice_to(to))
		return copy_between(t, from, to, NULL, len);
	// Linux gives this error only if there is data to send.
	char first;
	struct iobuf buf = iobuf_of(&first, sizeof first);
	struct file_io io = { .buf = &buf, .pos = &(off_t){ from->pos }, .flags = RWF_UNREPORTED };
	return TRY(file_read(from->file, &io)) ? -EINVAL : 0;
}

long sys_sendfile(struct task *t, int to_fd, int from_fd, gaddr pos_at, size_t len)
{
	OWNED(file) source = fd_get(t->fds, from_fd);
	OWNED(file) target = fd_get(t->fds, to_fd);
	struct copy_end from = { source, pos_at };
	if (!source || !source->readable)
		return -EBADF;
	TRY(copy_end_fetch(t, &from));
	if (!gaddr_is_null(pos_at) && !file_has_position(source))
		return -ESPIPE;
	TRY(io_range_check(from.pos, len));
	if (!target || !target->writable)
		return -EBADF;
	len = MIN(len, ABI_RW_MAX);
	off_t *pos = file_has_position(source) ? &from.pos : NULL;
	long result = file_is_pipe(target) ? splice_to_pipe(t, source, pos, target, len)
					   : send_to_file(t, &from, target, len);
	if (result > 0 || !gaddr_is_null(pos_at))
		TRY(copy_end_store(t, &from));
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
	struct copy_end from = { source, from_at };
	struct copy_end to = { target, to_at };
	TRY(copy_end_fetch(t, &from));
	TRY(copy_end_fetch(t, &to));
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
	long done = TRY(copy_between(t, &from, target, &to.pos, len));
	TRY(copy_end_store(t, &from));
	TRY(copy_end_store(t, &to));
	return done;
}
