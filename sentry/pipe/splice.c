// splice, tee and vmsplice. Each copies through a buffer of ours, under a claim on the pipe, so
// that no byte is taken from one side that the other will not accept.
//
// Linux:   pages are never shared or gifted, and packets lose their boundaries.
#include "sentry/pipe/splice.h"

#include <sys/uio.h>

#include "fs/pipe/pipe.h"
#include "sentry/file/fdtable.h"
#include "sentry/file/guest_path.h"
#include "sentry/mm/copy.h"
#include "sentry/signal/signal.h"
#include "sentry/syscall/handlers.h"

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
	bool leaves_data;
	const struct splice_end *stalled; // which gave -EAGAIN
};

static unsigned io_flags(const struct splice_end *end)
{
	return file_waitq(end->file) ? RWF_NOWAIT : 0;
}

static long claim_room(struct task *t, struct file *file, size_t len, struct pipe_claim *out)
{
	long room = pipe_claim_room(file, len, out);
	if (room == -EPIPE)
		signal_send_self(t, SIGPIPE);
	return room;
}

// Event files have no type, and no place in a splice.
static bool can_splice(const struct file *file)
{
	return inode_type(file->inode) && !inode_is_dir(file->inode);
}

// Moves what it can without waiting for either end.
static long try_splice(struct task *t, struct splice *splice)
{
	PIPE_CLAIM(data);
	PIPE_CLAIM(room);
	size_t len = MIN(splice->len, STEP_MAX);
	splice->stalled = &splice->from;
	if (file_is_pipe(splice->from.file))
		len = MIN(len, (size_t)TRY(pipe_claim_data(splice->from.file, &data)));
	splice->stalled = &splice->to;
	if (file_is_pipe(splice->to.file))
		len = (size_t)TRY(claim_room(t, splice->to.file, len, &room));
	if (!len)
		return 0;
	if (!data.pipe && !can_splice(splice->from.file))
		return -EINVAL;
	SCRATCH char *bytes = mem_alloc_raw(t->account, len);
	if (!bytes)
		return -ENOMEM;
	struct iobuf buf = iobuf_of(bytes, len);
	if (data.pipe) {
		pipe_peek(&data, bytes, len);
	} else {
		splice->stalled = &splice->from;
		len = (size_t)TRY(task_read(t, splice->from.file, &buf, splice->from.pos,
					    io_flags(&splice->from)));
	}
	if (room.pipe)
		pipe_fill(&room, bytes, len);
	else
		len = (size_t)TRY(task_write(t, splice->to.file, &buf, splice->to.pos,
					     io_flags(&splice->to)));
	if (data.pipe && !splice->leaves_data)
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

static long splice_once(struct task *t, struct splice *splice)
{
	CLEANUP(waitq_remove) struct wait_entry on_data;
	CLEANUP(waitq_remove) struct wait_entry on_room;
	join(t, &splice->from, POLLIN, &on_data);
	join(t, &splice->to, POLLOUT, &on_room);
	for (;;) {
		long result = try_splice(t, splice);
		if (result != -EAGAIN || splice->stalled->nonblocking)
			return result;
		TRY(wait_interruptible(NEVER));
	}
}

// SPLICE_F_NONBLOCK is about the pipes only, and so is O_NONBLOCK on either of them.
static struct splice splice_of(struct file *from, struct file *to, size_t len, unsigned flags)
{
	struct splice splice = { .from = { from, NULL, from->flags & O_NONBLOCK },
				 .to = { to, NULL, to->flags & O_NONBLOCK },
				 .len = len };
	bool nonblocking = (flags & SPLICE_F_NONBLOCK) ||
			   (file_is_pipe(from) && splice.from.nonblocking) ||
			   (file_is_pipe(to) && splice.to.nonblocking);
	splice.from.nonblocking |= nonblocking && file_is_pipe(from);
	splice.to.nonblocking |= nonblocking && file_is_pipe(to);
	return splice;
}

static long check_ends(const struct file *from, const struct file *to)
{
	if (!from->readable || !to->writable)
		return -EBADF;
	if (!file_is_pipe(from) && !file_is_pipe(to))
		return -EINVAL;
	return from->inode == to->inode || !can_splice(to) ? -EINVAL : 0;
}

long splice_to_pipe(struct task *t, struct file *from, off_t *pos, struct file *pipe, size_t len)
{
	if (file_is_pipe(from))
		return len ? -EINVAL : 0;
	struct splice splice = splice_of(from, pipe, len, 0);
	splice.from.pos = pos;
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
	// One end is a pipe, so there is at most one offset.
	gaddr pos_at = gaddr_is_null(from_pos) ? to_pos : from_pos;
	off_t pos = 0;
	if (!gaddr_is_null(pos_at))
		TRY(copy_in(t, &pos, pos_at, sizeof pos));
	TRY(check_ends(from, to));
	if (!gaddr_is_null(pos_at) && !file_has_position(gaddr_is_null(from_pos) ? to : from))
		return -EINVAL;
	off_t end;
	if (pos < 0 || add_overflows(pos, len, &end) ||
	    (!file_is_pipe(to) && (to->flags & O_APPEND)))
		return -EINVAL;
	struct splice splice = splice_of(from, to, len, flags);
	splice.from.pos = gaddr_is_null(from_pos) ? NULL : &pos;
	splice.to.pos = gaddr_is_null(to_pos) ? NULL : &pos;
	long moved = splice_once(t, &splice);
	if (moved > 0 && !gaddr_is_null(pos_at))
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

// Unlike write, it waits only until some of the data fits.
long sys_vmsplice(struct task *t, int fd, gaddr array, size_t count, unsigned flags)
{
	if (flags & ~SPLICE_FLAGS)
		return -EINVAL;
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	GUEST_IOVECS(iovecs);
	TRY(guest_iovecs_fetch(t, array, count, &iovecs));
	if (!iovecs.buf.left)
		return 0;
	if (!file_is_pipe(file))
		return -EBADF;
	WAITING_ON(file_waitq(file), WAIT_ANY_EVENT);
	for (;;) {
		long result = file->writable ? task_write(t, file, &iovecs.buf, NULL, RWF_NOWAIT)
					     : task_read(t, file, &iovecs.buf, NULL, RWF_NOWAIT);
		if (result != -EAGAIN || (flags & SPLICE_F_NONBLOCK))
			return result;
		TRY(wait_interruptible(NEVER));
	}
}
