// Pipes and FIFOs: a ring shared by the files that have one inode open.
//
// Trust:   the guest chooses every length and can stall any copy.
// Locking: pipe.lock covers the pipe. endpoints_lock, taken first, covers inode.endpoint.
// Linux:   as pipe(7). The account limits memory, in place of fs.pipe-user-pages-hard.
#include "fs/pipe/pipe.h"

#include <sys/ioctl.h>

#include "base/tree.h"
#include "fs/pipe/ring.h"
#include "fs/vfs/snapshot.h"

#define READABLE (POLLIN | POLLRDNORM)
#define WRITABLE (POLLOUT | POLLWRNORM)
#define PIPE_SIZE_LIMIT (1U << 31)

enum { DEFAULT_PAGES = 16, RATIONED_PAGES = 2 };

_Atomic unsigned pipe_max_size = 1 << 20;

static struct mutex endpoints_lock = MUTEX_INIT(RANK_PIPE);

struct pipe_user {
	struct tree_node node; // its key is the uid
	size_t pipes;
	_Atomic size_t pages;
};
static struct tree users; // under endpoints_lock

struct pipe {
	struct pipe_user *user;
	struct waitq changed, sigio;
	atomic_bool sends_sigio; // some end has had O_ASYNC
	size_t ends;		 // under endpoints_lock

	struct mutex lock; // RANK_PIPE; covers the rest
	struct pipe_ring ring;
	struct backpressure pressure;
	struct pipe_side {
		size_t open;
		uint64_t ever_opened;
		bool claimed, turned_away;
	} readers, writers;
};

struct pipe_end {
	struct pipe *pipe;
	// For a FIFO's reader that found no writer: it sees no hang-up until one has come and gone.
	uint64_t writers_before;
};

static const struct file_ops pipe_ops;

bool file_is_pipe(const struct file *file)
{
	return file->ops == &pipe_ops;
}

static struct pipe *pipe_of(const struct file *file)
{
	return ((struct pipe_end *)file->private)->pipe;
}

// Linux signals the other side at each read and write, even one that fails.
static void send_sigio(struct pipe *pipe, uint32_t events)
{
	if (unlikely(pipe->sends_sigio))
		waitq_wake(&pipe->sigio, events);
}

// If so, the caller will be woken when the claim is dropped.
static bool is_claimed_locked(struct pipe_side *side)
{
	side->turned_away |= side->claimed;
	return side->claimed;
}

// The bytes to read, 0 at the end of the stream, or -EAGAIN.
static long data_locked(struct pipe *pipe)
{
	if (is_claimed_locked(&pipe->readers) || (!pipe->ring.len && pipe->writers.open))
		return -EAGAIN;
	return (long)pipe->ring.len;
}

static void after_read_locked(struct pipe *pipe, bool was_full)
{
	if (!pipe->writers.claimed)
		ring_shrink(&pipe->ring);
	backpressure_release(&pipe->pressure);
	if (was_full && ring_free_pages(&pipe->ring))
		waitq_wake(&pipe->changed, WRITABLE);
}

// A writer waits for memory as it does for room.
static long stall_if_short_locked(struct pipe *pipe, long result)
{
	if (result != -ENOMEM)
		return result;
	return backpressure_stall(&pipe->pressure, &pipe->changed, ring_next_request(&pipe->ring));
}

static long pipe_read(struct file *file, struct iobuf *buf)
{
	struct pipe *pipe = pipe_of(file);
	if (!buf->left)
		return 0;
	GUARD(&pipe->lock);
	if (data_locked(pipe) != -EAGAIN || file->flags & O_NONBLOCK)
		send_sigio(pipe, WRITABLE);
	if (!TRY(data_locked(pipe)))
		return 0;
	bool was_full = !ring_free_pages(&pipe->ring);
	long result = ring_read(&pipe->ring, buf);
	after_read_locked(pipe, was_full);
	return result;
}

static long pipe_write(struct file *file, struct iobuf *buf)
{
	struct pipe *pipe = pipe_of(file);
	if (!buf->left)
		return 0;
	GUARD(&pipe->lock);
	send_sigio(pipe, READABLE);
	if (!pipe->readers.open)
		return -EPIPE;
	if (is_claimed_locked(&pipe->writers))
		return -EAGAIN;
	long result = ring_write(&pipe->ring, buf, file->flags & O_DIRECT, !buf->done);
	result = stall_if_short_locked(pipe, result);
	// On Linux even a write that finds no room is a new edge for epoll.
	if (result >= 0 || result == -EAGAIN)
		waitq_wake(&pipe->changed, READABLE);
	return result;
}

static uint32_t pipe_poll(struct file *file)
{
	const struct pipe_end *end = file->private;
	struct pipe *pipe = end->pipe;
	GUARD(&pipe->lock);
	uint32_t events = 0;
	if (file->readable && data_locked(pipe) > 0)
		events |= READABLE;
	if (file->readable && !pipe->writers.open &&
	    pipe->writers.ever_opened != end->writers_before)
		events |= POLLHUP;
	if (file->writable && !is_claimed_locked(&pipe->writers) && ring_free_pages(&pipe->ring) &&
	    !pipe->pressure.stalled)
		events |= WRITABLE;
	if (file->writable && !pipe->readers.open)
		events |= POLLERR;
	return events;
}

static struct waitq *pipe_waitq(struct file *file)
{
	return &pipe_of(file)->changed;
}

static struct waitq *pipe_sigio_waitq(struct file *file)
{
	pipe_of(file)->sends_sigio = true;
	return &pipe_of(file)->sigio;
}

static long pipe_ioctl(struct file *file, unsigned request, uint64_t value, struct iobuf *memory)
{
	struct pipe *pipe = pipe_of(file);
	if (request != FIONREAD)
		return -ENOTTY;
	GUARD(&pipe->lock);
	unsigned len = (unsigned)pipe->ring.len;
	return ioctl_put(memory, &len, sizeof len);
}

static bool is_over_ration(const struct pipe_user *user, size_t more, const struct cred *cred)
{
	return user->pages + more > PIPE_USER_PAGES_SOFT && !cred_capable(cred, CAP_SYS_RESOURCE) &&
	       !cred_capable(cred, CAP_SYS_ADMIN);
}

static long set_page_limit(struct pipe *pipe, size_t pages)
{
	size_t before = pipe->ring.page_limit;
	TRY(ring_set_page_limit(&pipe->ring, pages));
	pipe->user->pages += pages - before;
	return 0;
}

static void pipe_free_locked(struct pipe *pipe)
{
	pipe->user->pages -= pipe->ring.page_limit;
	if (!--pipe->user->pipes) {
		tree_remove(&users, &pipe->user->node);
		mem_free(pipe->user);
	}
	backpressure_release(&pipe->pressure);
	ring_free(&pipe->ring);
	mem_free(pipe);
}

static long resize_locked(struct pipe *pipe, unsigned size, const struct cred *cred)
{
	if (size > PIPE_SIZE_LIMIT)
		return -EINVAL;
	size_t pages = 1;
	while (pages * ABI_PAGE < size)
		pages *= 2;
	bool grows = pages > pipe->ring.page_limit;
	if (grows && pages * ABI_PAGE > pipe_max_size && !cred_capable(cred, CAP_SYS_RESOURCE))
		return -EPERM;
	if (grows && is_over_ration(pipe->user, pages - pipe->ring.page_limit, cred))
		return -EPERM;
	if (pages < pipe->ring.page_limit && pipe->writers.claimed)
		return -EBUSY;
	TRY(set_page_limit(pipe, pages));
	waitq_wake(&pipe->changed, WRITABLE | (pipe->readers.open ? 0 : POLLERR));
	return 0;
}

static long pipe_fcntl(struct file *file, int command, uint64_t value)
{
	struct pipe *pipe = pipe_of(file);
	if (command != F_SETPIPE_SZ && command != F_GETPIPE_SZ)
		return -ENOTTY;
	GUARD(&pipe->lock);
	if (command == F_SETPIPE_SZ)
		TRY(resize_locked(pipe, (unsigned)value, file->cred));
	return (long)(pipe->ring.page_limit * ABI_PAGE);
}

static void pipe_release(struct file *file)
{
	SCRATCH struct pipe_end *end = MOVE(file->private);
	if (!end)
		return;
	struct pipe *pipe = end->pipe;
	mutex_lock(&pipe->lock);
	pipe->readers.open -= file->readable;
	pipe->writers.open -= file->writable;
	if (!pipe->writers.open && pipe->readers.open)
		waitq_wake(&pipe->changed, READABLE | POLLHUP);
	if (!pipe->readers.open && pipe->writers.open)
		waitq_wake(&pipe->changed, WRITABLE | POLLERR);
	if (!pipe->readers.open != !pipe->writers.open)
		send_sigio(pipe, pipe->readers.open ? READABLE : WRITABLE);
	mutex_unlock(&pipe->lock);

	GUARD(&endpoints_lock);
	if (--pipe->ends)
		return;
	*inode_endpoint(file->inode) = NULL;
	pipe_free_locked(pipe);
}

static const struct file_ops pipe_ops = {
	.read = pipe_read,
	.write = pipe_write,
	.poll = pipe_poll,
	.waitq = pipe_waitq,
	.exclusive_waits = POLLIN | POLLOUT,
	.sigio_waitq = pipe_sigio_waitq,
	.ioctl = pipe_ioctl,
	.fcntl = pipe_fcntl,
	.release = pipe_release,
	.saved_as = &pipe_end_kind,
};

// It may outlive the account of the pipe that made it, and is smaller than any pipe that it counts.
static struct pipe_user *user_get_locked(uid_t uid)
{
	struct pipe_user *user = ITEM_OF(tree_find(&users, uid), struct pipe_user, node);
	if (!user && (user = NEW(&kernel_account, struct pipe_user)))
		tree_insert(&users, &user->node, uid);
	if (user)
		user->pipes++;
	return user;
}

static struct pipe *pipe_alloc_locked(struct account *account, const struct cred *cred)
{
	SCRATCH struct pipe *pipe = mem_alloc_object(account, USE_PIPES, sizeof *pipe);
	if (!pipe || !(pipe->user = user_get_locked(cred->uid)))
		return NULL;
	waitq_init(&pipe->changed);
	waitq_init(&pipe->sigio);
	mutex_init(&pipe->lock, RANK_PIPE);
	pipe->ring.account = account;
	size_t pages =
		is_over_ration(pipe->user, DEFAULT_PAGES, cred) ? RATIONED_PAGES : DEFAULT_PAGES;
	while (pages > 1 && pages * ABI_PAGE > pipe_max_size &&
	       !cred_capable(cred, CAP_SYS_RESOURCE))
		pages /= 2;
	if (set_page_limit(pipe, pages))
		pipe_free_locked(MOVE(pipe));
	return MOVE(pipe);
}

// Makes `file` an end of its inode's pipe. Gives 0 if the other side is open, and otherwise one
// more than the number of times that it ever was.
static long attach(struct file *file, bool needs_reader)
{
	SCRATCH struct pipe_end *end = NEW(file->account, struct pipe_end);
	if (!end)
		return -ENOMEM;
	GUARD(&endpoints_lock);
	if (!*inode_endpoint(file->inode) && !needs_reader)
		*inode_endpoint(file->inode) = pipe_alloc_locked(file->account, file->cred);
	struct pipe *pipe = end->pipe = *inode_endpoint(file->inode);
	if (!pipe)
		return needs_reader ? -ENXIO : -ENOMEM;
	GUARD(&pipe->lock);
	if (needs_reader && !pipe->readers.open)
		return -ENXIO;
	pipe->ends++;
	pipe->readers.open += file->readable;
	pipe->readers.ever_opened += file->readable;
	pipe->writers.open += file->writable;
	pipe->writers.ever_opened += file->writable;
	if (!pipe->writers.open && file->inode->fs != anonymous_filesystem(S_IFIFO))
		end->writers_before = pipe->writers.ever_opened;
	file->private = MOVE(end);
	waitq_wake(&pipe->changed, POLLMSG); // an event that only await_partner wants
	const struct pipe_side *other = file->readable ? &pipe->writers : &pipe->readers;
	return other->open ? 0 : (long)other->ever_opened + 1;
}

static long await_partner(struct file *file, uint64_t nth)
{
	struct pipe *pipe = pipe_of(file);
	WAITING_ON(&pipe->changed, POLLMSG);
	for (;;) {
		mutex_lock(&pipe->lock);
		bool came = (file->readable ? pipe->writers : pipe->readers).ever_opened >= nth;
		mutex_unlock(&pipe->lock);
		if (came)
			return 0;
		TRY(wait_interruptible(NEVER));
	}
}

long fifo_open(struct file *file)
{
	if (!file->readable && !file->writable)
		return -EINVAL;
	// A pipe that is opened again through /proc waits for no one.
	bool is_named = file->inode->fs != anonymous_filesystem(S_IFIFO);
	bool nonblocking = file->flags & O_NONBLOCK;
	long awaited = TRY(attach(file, is_named && nonblocking && !file->readable));
	long result =
		is_named && !nonblocking && awaited ? await_partner(file, (uint64_t)awaited) : 0;
	if (result)
		pipe_release(file);
	else
		file->ops = &pipe_ops;
	return result;
}

long pipe_new(struct account *account, struct cred *cred, int flags, struct file **reader,
	      struct file **writer)
{
	struct anonymous_file spec = { .account = account,
				       .cred = cred,
				       .ops = &pipe_ops,
				       .flags = O_RDONLY | (flags & O_NONBLOCK),
				       .name = "pipe:",
				       .mode = S_IFIFO | 0600 };
	OWNED(file) read_end = NULL;
	OWNED(file) write_end = NULL;
	TRY(file_new_anonymous(&spec, &read_end));
	TRY(attach(read_end, false));
	spec.flags = O_WRONLY | flags;
	spec.inode = read_end->inode;
	TRY(file_new_anonymous(&spec, &write_end));
	TRY(attach(write_end, false));
	*reader = MOVE(read_end);
	*writer = MOVE(write_end);
	return 0;
}

long pipe_claim_data(struct file *file, struct pipe_claim *out)
{
	struct pipe *pipe = pipe_of(file);
	GUARD(&pipe->lock);
	long len = TRY(data_locked(pipe));
	if (len) {
		pipe->readers.claimed = true;
		*out = (struct pipe_claim){ pipe, false };
	}
	return len;
}

long pipe_claim_room(struct file *file, size_t wanted, struct pipe_claim *out)
{
	struct pipe *pipe = pipe_of(file);
	GUARD(&pipe->lock);
	if (!pipe->readers.open)
		return -EPIPE;
	if (is_claimed_locked(&pipe->writers) || !ring_free_pages(&pipe->ring))
		return -EAGAIN;
	size_t room = MIN(wanted, ring_free_pages(&pipe->ring) * ABI_PAGE);
	room = (size_t)TRY(stall_if_short_locked(pipe, ring_reserve(&pipe->ring, room)));
	pipe->writers.claimed = true;
	*out = (struct pipe_claim){ pipe, true };
	return (long)room;
}

void pipe_claim_drop(struct pipe_claim *claim)
{
	struct pipe *pipe = MOVE(claim->pipe);
	if (!pipe)
		return;
	GUARD(&pipe->lock);
	struct pipe_side *side = claim->to_write ? &pipe->writers : &pipe->readers;
	side->claimed = false;
	if (side->turned_away)
		waitq_wake(&pipe->changed, claim->to_write ? WRITABLE : READABLE);
	side->turned_away = false;
}

size_t pipe_peek(struct pipe_claim *data, struct iobuf *buf)
{
	GUARD(&data->pipe->lock);
	return ring_peek(&data->pipe->ring, buf, MIN(buf->left, data->pipe->ring.len));
}

void pipe_consume(struct pipe_claim *data, size_t len)
{
	struct pipe *pipe = data->pipe;
	GUARD(&pipe->lock);
	// Unlike a read, a splice tells the writers whenever it frees a page.
	if (len && len >= ring_page(&pipe->ring, 0)->unread) {
		waitq_wake(&pipe->changed, WRITABLE);
		send_sigio(pipe, WRITABLE);
	}
	bool was_full = !ring_free_pages(&pipe->ring);
	ring_consume(&pipe->ring, len);
	after_read_locked(pipe, was_full);
}

static bool append(struct pipe *pipe, struct pipe_page page, const char *bytes)
{
	GUARD(&pipe->lock);
	if (!ring_free_pages(&pipe->ring))
		return false;
	ring_append(&pipe->ring, page, bytes);
	return true;
}

void pipe_fill(struct pipe_claim *room, const char *bytes, size_t len, size_t offset)
{
	for (size_t done = 0; done < len; offset = 0) {
		struct pipe_page page = { ABI_PAGE, (uint16_t)MIN(len - done, ABI_PAGE - offset) };
		CHECK(append(room->pipe, page, bytes + done));
		done += page.unread;
	}
	if (len) {
		waitq_wake(&room->pipe->changed, READABLE);
		send_sigio(room->pipe, READABLE);
	}
}

static struct pipe_page nth_page(struct pipe *pipe, size_t index)
{
	GUARD(&pipe->lock);
	return *ring_page(&pipe->ring, index);
}

size_t pipe_pass(struct pipe_claim *data, struct pipe_claim *room, const char *bytes, size_t len,
		 bool leaves_data)
{
	size_t done = 0;
	for (size_t i = 0; done < len; i++) {
		struct pipe_page page = nth_page(data->pipe, i);
		if (leaves_data || page.unread > len - done)
			page.written = ABI_PAGE;
		page.unread = (uint16_t)MIN((size_t)page.unread, len - done);
		if (!append(room->pipe, page, bytes + done))
			break;
		done += page.unread;
	}
	waitq_wake(&room->pipe->changed, READABLE);
	send_sigio(room->pipe, READABLE);
	return done;
}

static long code_pages(struct snapshot *s, struct pipe_ring *ring)
{
	size_t count = ring->page_count, len = ring->len;
	SCRATCH char *copy = s->loading || !len ? NULL : mem_alloc_raw(&kernel_account, len);
	struct iobuf buf = iobuf_of(copy, len);
	if (len && (!copy || ring_peek(ring, &buf, len) != len))
		return -ENOMEM;
	const void *bytes = copy;
	TRY(snapshot_span(s, &bytes, &len, ring->page_limit * ABI_PAGE));
	TRY(SNAP(s, count));
	TRY(SNAP_CHECK(s, count <= ring->page_limit));
	if (s->loading && len && ring_reserve(ring, len) != (long)len)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		struct pipe_page page = *ring_page(ring, i);
		TRY(SNAP(s, page.written, page.unread, page.is_packet));
		TRY(SNAP_CHECK(s, page.unread && page.unread <= page.written &&
					  page.written <= ABI_PAGE));
		if (s->loading) {
			TRY(SNAP_CHECK(s, page.unread <= len - ring->len));
			ring_append(ring, page, (const char *)bytes + ring->len);
		}
	}
	return 0;
}

// The first end that is met brings the contents.
static long code_pipe_end(struct snapshot *s, void **object, void *context)
{
	static const struct snapshot_kind pipe_kind = { "pipe" };
	TRY(snapshot_file_fields(s, object));
	struct file *file = *object;
	TRY(SNAP_CHECK(s,
		       inode_type(file->inode) == S_IFIFO && (file->readable || file->writable)));
	if (s->loading) {
		TRY(attach(file, false));
		file->ops = &pipe_ops;
	}
	struct pipe_end *end = file->private;
	struct pipe *pipe = end->pipe;
	// A FIFO's reader that has yet to see a writer.
	if (TRY(snapshot_flag(s, end->writers_before == pipe->writers.ever_opened))) {
		end->writers_before = pipe->writers.ever_opened;
	} else if (s->loading) {
		end->writers_before = UINT64_MAX;
	}
	if (snapshot_knows(s, &pipe_kind, pipe))
		return 0;
	TRY(snapshot_give(s, &pipe_kind, pipe));
	GUARD(&pipe->lock);
	size_t limit = pipe->ring.page_limit;
	TRY(SNAP(s, limit));
	TRY(SNAP_CHECK(s, limit && limit <= PIPE_SIZE_LIMIT / ABI_PAGE && !(limit & (limit - 1))));
	TRY(s->loading ? set_page_limit(pipe, limit) : 0);
	return code_pages(s, &pipe->ring);
}

const struct snapshot_kind pipe_end_kind = { "pipe", &file_kind, code_pipe_end };
