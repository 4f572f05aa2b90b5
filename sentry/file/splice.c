// splice, tee and vmsplice. Each copies through a buffer of ours, under a claim on the pipe, so
// that no byte is taken from one side that the other will not accept.
//
// Linux:   pages are counted as there, but never shared or gifted.
#include "sentry/file/splice.h"

#include <sys/uio.h>

#include "fs/pipe/pipe.h"
#include "fs/vfs/notify.h"
#include "sentry/fd/fdtable.h"
#include "sentry/file/io.h"
#include "sentry/socket/socket.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/signal.h"
#include "sentry/task/sleep.h"
#include "sentry/uaccess/copy.h"

#define SPLICE_FLAGS (SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT)
#define STEP_MAX (1UL << 20)

struct splice_end {
	struct file *file;
	off_t *pos; // NULL for the file's own
	bool nonblocking;
};

struct splice {
	struct splice_end from, to;
	size_t len;
	bool leaves_data, is_sendfile;
	const struct splice_end *stalled; // which gave -EAGAIN
};

static unsigned io_flags(const struct splice_end *end)
{
	return RWF_UNREPORTED | (file_waitq(end->file) ? RWF_NOWAIT : 0);
}

static long claim_room(struct task *t, struct file *file, size_t len, struct pipe_claim *out)
{
	long room = pipe_claim_room(file, len, out);
	if (room == -EPIPE)
		signal_send_self(t, SIGPIPE);
	return room;
}

// Files with no type, such as an eventfd, cannot be spliced.
static bool can_splice(const struct file *file)
{
	return inode_type(file->inode) && !inode_is_dir(file->inode);
}

bool can_splice_from(const struct file *file)
{
	const struct file_ops *ops = file->ops;
	return can_splice(file) && !file_is_pipe(file) && !ops->reads_singly &&
	       !ops->never_splices_out;
}

bool can_splice_to(const struct file *file)
{
	const struct file_ops *ops = file->ops;
	return can_splice(file) && (ops->write || ops->pwrite) && !ops->writes_singly;
}

long splice_write(struct task *t, struct file *file, const char *bytes, size_t len, off_t *pos,
		  unsigned flags)
{
	struct iobuf buf = iobuf_of(bytes, len);
	long wrote = TRY(task_write(t, file, &buf, pos, flags));
	if ((size_t)wrote == len || inode_type(file->inode) != S_IFREG)
		return wrote;
	buf = iobuf_of(bytes + wrote, len - (size_t)wrote);
	return wrote + MAX(task_write(t, file, &buf, pos, flags), 0L);
}

// Linux splices a file page by page, so the offset decides how much fits in the pipe.
static size_t offset_in_page(const struct splice_end *end)
{
	if (inode_type(end->file->inode) != S_IFREG || end->file->flags & O_DIRECT)
		return 0;
	return (size_t)(end->pos ? *end->pos : READ_ONCE(end->file->pos)) % ABI_PAGE;
}

// Moves what it can without waiting for either end.
static long try_splice(struct task *t, struct splice *splice)
{
	const struct splice_end *from = &splice->from, *to = &splice->to;
	PIPE_CLAIM(data);
	PIPE_CLAIM(room);
	size_t len = MIN(splice->len, STEP_MAX), offset = offset_in_page(from);
	splice->stalled = from;
	if (file_is_pipe(from->file) && !splice->is_sendfile)
		len = MIN(len, (size_t)TRY(pipe_claim_data(from->file, &data)));
	splice->stalled = to;
	if (file_is_pipe(to->file))
		len = (size_t)TRY(claim_room(t, to->file, offset + len, &room)) - offset;
	if (!len)
		return 0;
	if (!data.pipe && !can_splice_from(from->file))
		return -EINVAL;
	SCRATCH char *bytes = mem_alloc_raw(t->account, len);
	if (!bytes)
		return -ENOMEM;
	struct iobuf buf = iobuf_of(bytes, len);
	if (!data.pipe) {
		splice->stalled = from;
		len = (size_t)TRY(task_read(t, from->file, &buf, from->pos, io_flags(from)));
		pipe_fill(&room, bytes, len, offset);
		return (long)len;
	}
	pipe_peek(&data, &buf);
	if (room.pipe)
		len = pipe_pass(&data, &room, bytes, len, splice->leaves_data);
	else
		len = (size_t)TRY(splice_write(t, to->file, bytes, len, to->pos, io_flags(to)));
	if (!splice->leaves_data)
		pipe_consume(&data, len);
	return (long)len;
}

static void join(struct task *t, const struct splice_end *end, uint32_t events,
		 struct wait_entry *entry)
{
	struct waitq *queue = file_waitq(end->file);
	*entry = (struct wait_entry){ .events = events | POLLERR | POLLHUP, .waiter = &t->waiter };
	if (queue)
		waitq_add(queue, entry);
}

// In Linux's order, which differs between the calls.
static void tell_watchers(const struct splice *splice)
{
	bool source_first = splice->leaves_data || splice->is_sendfile;
	if (source_first)
		notify_file(splice->from.file, IN_ACCESS);
	notify_file(splice->to.file, IN_MODIFY);
	if (!source_first)
		notify_file(splice->from.file, IN_ACCESS);
}

static long splice_once(struct task *t, struct splice *splice)
{
	CLEANUP(waitq_remove) struct wait_entry on_data;
	CLEANUP(waitq_remove) struct wait_entry on_room;
	join(t, &splice->from, POLLIN, &on_data);
	join(t, &splice->to, POLLOUT, &on_room);
	for (;;) {
		long result = try_splice(t, splice);
		if (result > 0)
			tell_watchers(splice);
		if (result != -EAGAIN || splice->stalled->nonblocking)
			return result;
		TRY(task_sleep(NEVER));
	}
}

static bool is_unix_stream(const struct file *file)
{
	const struct socket *socket = socket_of(file);
	return socket && socket->family == AF_UNIX && socket->type == SOCK_STREAM;
}

// SPLICE_F_NONBLOCK, or O_NONBLOCK on a pipe, holds for both pipes and for reading a Unix stream.
static struct splice splice_of(struct file *from, struct file *to, size_t len, unsigned flags)
{
	struct splice splice = { .from = { from, NULL, from->flags & O_NONBLOCK },
				 .to = { to, NULL, to->flags & O_NONBLOCK },
				 .len = len };
	bool nonblocking = (flags & SPLICE_F_NONBLOCK) ||
			   (file_is_pipe(from) && splice.from.nonblocking) ||
			   (file_is_pipe(to) && splice.to.nonblocking);
	splice.from.nonblocking |= nonblocking && (file_is_pipe(from) || is_unix_stream(from));
	splice.to.nonblocking |= nonblocking && file_is_pipe(to);
	return splice;
}

static long check_ends(const struct file *from, const struct file *to)
{
	if (!from->readable || !to->writable)
		return -EBADF;
	if (!file_is_pipe(from) && !file_is_pipe(to))
		return -EINVAL;
	return from->inode == to->inode || !can_splice_to(to) ? -EINVAL : 0;
}

long splice_to_pipe(struct task *t, struct file *from, off_t *pos, struct file *pipe, size_t len)
{
	struct splice splice = { .from = { from, pos, from->flags & O_NONBLOCK },
				 .to = { pipe, NULL, pipe->flags & O_NONBLOCK },
				 .len = len,
				 .is_sendfile = true };
	return splice_once(t, &splice);
}

long sys_splice(struct task *t, int from_fd, gaddr from_pos, int to_fd, gaddr to_pos, size_t len,
		unsigned flags)
{
	if (!len)
		return 0;
	if (flags & ~SPLICE_FLAGS)
		return -EINVAL;
	OWNED(file) from = fd_get(t->fds, from_fd);
	OWNED(file) to = fd_get(t->fds, to_fd);
	if (!from || !to)
		return -EBADF;
	if ((file_is_pipe(from) && !gaddr_is_null(from_pos)) ||
	    (file_is_pipe(to) && !gaddr_is_null(to_pos)))
		return -ESPIPE;
	off_t pos = 0;
	if (!gaddr_is_null(to_pos))
		TRY(copy_in(t, &pos, to_pos, sizeof pos));
	if (!gaddr_is_null(from_pos))
		TRY(copy_in(t, &pos, from_pos, sizeof pos));
	TRY(check_ends(from, to));
	// One end is a pipe, so there is at most one offset.
	gaddr pos_at = gaddr_is_null(from_pos) ? to_pos : from_pos;
	const struct file *other = file_is_pipe(from) ? to : from;
	if (gaddr_is_null(pos_at))
		pos = READ_ONCE(other->pos);
	else if (!file_has_position(other))
		return -EINVAL;
	off_t end;
	if (!file_is_pipe(other) && (pos < 0 || add_overflows(pos, len, &end)))
		return -EINVAL;
	if (!file_is_pipe(to) && (to->flags & O_APPEND))
		return -EINVAL;
	struct splice splice = splice_of(from, to, len, flags);
	splice.from.pos = gaddr_is_null(from_pos) ? NULL : &pos;
	splice.to.pos = gaddr_is_null(to_pos) ? NULL : &pos;
	long moved = splice_once(t, &splice);
	// Devices such as /dev/zero take an offset, and leave it where it is.
	if (moved > 0 && !gaddr_is_null(pos_at) && inode_type(other->inode) != S_IFCHR)
		TRY(copy_out(t, pos_at, &pos, sizeof pos));
	return moved;
}

long sys_tee(struct task *t, int from_fd, int to_fd, size_t len, unsigned flags)
{
	if (flags & ~SPLICE_FLAGS)
		return -EINVAL;
	if (!len)
		return 0;
	OWNED(file) from = fd_get(t->fds, from_fd);
	OWNED(file) to = fd_get(t->fds, to_fd);
	if (!from || !to)
		return -EBADF;
	TRY(check_ends(from, to));
	if (!file_is_pipe(from) || !file_is_pipe(to))
		return -EINVAL;
	struct splice splice = splice_of(from, to, len, flags);
	splice.leaves_data = true;
	return splice_once(t, &splice);
}

// Unlike read, it goes on past the end of a packet.
static long drain(struct file *pipe, struct iobuf *buf)
{
	PIPE_CLAIM(data);
	if (!TRY(pipe_claim_data(pipe, &data)))
		return 0;
	size_t len = pipe_peek(&data, buf);
	pipe_consume(&data, len);
	return len ? (long)len : -EFAULT;
}

// Unlike write, it needs a free page even if the last one has room.
static long fill(struct task *t, struct file *pipe, struct iobuf *buf)
{
	if (!(file_poll(pipe) & (POLLOUT | POLLERR)))
		return -EAGAIN;
	return task_write(t, pipe, buf, NULL, RWF_NOWAIT);
}

// Unlike write, it waits only until some of the data fits.
long sys_vmsplice(struct task *t, int fd, gaddr array, size_t count, unsigned flags)
{
	if (flags & ~SPLICE_FLAGS)
		return -EINVAL;
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file || (!file->readable && !file->writable))
		return -EBADF;
	GUEST_IOVECS(iovecs);
	TRY(guest_iovecs_fetch(t, array, count, &iovecs));
	if (!iovecs.buf.left)
		return 0;
	if (!file_is_pipe(file))
		return -EBADF;
	WAITING_ON(file_waitq(file), (file->writable ? POLLOUT : POLLIN) | POLLERR | POLLHUP);
	for (;;) {
		long result =
			file->writable ? fill(t, file, &iovecs.buf) : drain(file, &iovecs.buf);
		if (result > 0 && !file->writable)
			notify_file(file, IN_ACCESS);
		if (result != -EAGAIN || (flags & SPLICE_F_NONBLOCK))
			return result;
		TRY(task_sleep(NEVER));
	}
}
