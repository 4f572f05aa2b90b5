// The part of a mirror for pipes, sockets and epoll instances (platform/stub/streams.h).
//
// Trust: an entry of the outbox is copied once, and then checked as epoll_ctl would check it. The
//        stub can drop no more from a socket than it was shown.

#include <string.h>

#include "sentry/fd/mirror_state.h"

#define POSITION_BITS (~UINT64_C(0) << FD_POSITION_SHIFT)

static uint64_t position_bits(uint32_t bits)
{
	return (uint64_t)bits << FD_POSITION_SHIFT;
}

static struct stream_buffer *buffer_of(struct mirror *mirror, int fd)
{
	return mirror->buffers ? &mirror->buffers[fd % STREAM_BUFFERS] : NULL;
}

static bool outbox_is_empty(const struct mirror *mirror)
{
	return (mirror->shared->streams.written & ~OUTBOX_CLOSED) == mirror->replayed;
}

static void recall_data_locked(struct mirror *mirror, struct stream_buffer *buffer)
{
	if (!buffer->word)
		return;
	waitq_remove(&buffer->arrival);
	uint64_t word = atomic_fetch_and(MOVE(buffer->word), ~POSITION_BITS);
	buffer->read = MIN(fd_position(word) & STREAM_COUNT_MASK, buffer->len);
	if (!buffer->read)
		return;
	buffer->file = file_get(mirror->table->slots[buffer->fd].file);
	mirror->undropped |= UINT64_C(1) << (buffer - mirror->buffers);
}

static void recall_flags_locked(struct mirror *mirror, int fd)
{
	struct fd_slot *slot = &mirror->table->slots[fd];
	if (!slot->is_lent)
		return;
	slot->is_lent = false;
	take_nonblock(slot->file, atomic_fetch_and(word_of(mirror, fd), ~(uint64_t)FD_MAY_MOVE));
}

bool stream_recall_locked(struct mirror *mirror, int fd)
{
	const struct file *file = mirror->table->slots[fd].file;
	if (!file || !is_stream_or_epoll(file))
		return false;
	struct stream_buffer *buffer = buffer_of(mirror, fd);
	recall_flags_locked(mirror, fd);
	if (buffer && buffer->fd == fd)
		recall_data_locked(mirror, buffer);
	return (buffer && buffer->file == file) || !outbox_is_empty(mirror);
}

// False if the stub has read nothing from it.
static bool recall_read_data(struct mirror *mirror, struct stream_buffer *buffer)
{
	GUARD(&mirror->table->lock);
	if (buffer->word && fd_position(*buffer->word) & STREAM_COUNT_MASK)
		recall_data_locked(mirror, buffer);
	return buffer->file;
}

static void drop_what_was_read(struct mirror *mirror, unsigned index)
{
	struct stream_buffer *buffer = &mirror->buffers[index];
	if (!recall_read_data(mirror, buffer))
		return;
	buffer->file->ops->drop(buffer->file, buffer->read);
	file_put(buffer->file); // first, since a close waits for this only while it is set
	GUARD(&mirror->table->lock);
	buffer->file = NULL;
	mirror->undropped &= ~(UINT64_C(1) << index);
}

// NULL if the descriptor has been closed since, by a thread that raced with the entry.
static struct file *file_named(struct mirror *mirror, struct outbox_fd named, bool is_instance)
{
	GUARD(&mirror->table->lock);
	int fd = (int)named.number;
	if (named.number >= (uint32_t)mirror->fd_count ||
	    fd_serial(*word_of(mirror, fd)) != named.serial)
		return NULL;
	struct file *file = mirror->table->slots[fd].file;
	if (!file || kind_of(file) != (is_instance ? FD_EPOLL : FD_STREAM))
		return NULL;
	if (is_instance) { // it has to be prepared again
		recall_flags_locked(mirror, fd);
		note_recalled_locked(mirror, fd);
	}
	return file_get(file);
}

static void replay_entry(struct mirror *mirror, const struct outbox_entry *shared)
{
	struct outbox_entry entry;
	memcpy(&entry, shared, sizeof entry);
	atomic_signal_fence(memory_order_seq_cst);
	OWNED(file) instance = file_named(mirror, entry.instance, true);
	OWNED(file) file = file_named(mirror, entry.file, false);
	if (instance && file)
		instance->ops->control(instance, (int)entry.operation, file, (int)entry.file.number,
				       entry.events, entry.data);
}

static void replay_outbox(struct mirror *mirror)
{
	struct streams *shared = &mirror->shared->streams;
	uint64_t written = shared->written & ~OUTBOX_CLOSED, next = mirror->replayed;
	if (written == next)
		return;
	for (unsigned i = 0; i < OUTBOX_SIZE && next != written; i++, next++)
		replay_entry(mirror, &mirror->shared->outbox[next % OUTBOX_SIZE]);
	mirror->replayed = written;
	shared->replayed = written;
}

bool streams_are_settled(const struct mirror *mirror)
{
	return !mirror->shared->streams.were_read && !mirror->undropped && outbox_is_empty(mirror);
}

// Reads come first, so that a new item does not report data that is gone.
void streams_settle(struct mirror *mirror)
{
	_Atomic uint64_t *were_read = &mirror->shared->streams.were_read;
	uint64_t buffers = *were_read ? atomic_exchange(were_read, 0) : 0;
	for (buffers |= mirror->undropped; buffers && mirror->buffers; buffers &= buffers - 1)
		drop_what_was_read(mirror, (unsigned)__builtin_ctzl(buffers));
	replay_outbox(mirror);
}

void streams_start_locked(struct mirror *mirror)
{
	struct streams *shared = &mirror->shared->streams;
	mirror->replayed += OUTBOX_SIZE; // so that a thread which was about to add an entry cannot
	shared->replayed = mirror->replayed;
	shared->written = mirror->replayed;
}

static uint32_t watcher_of(const struct file *file, int fd)
{
	uint64_t watcher = file->epoll_watcher;
	return !watcher || watcher >> 32 == (uint64_t)fd ? (uint32_t)watcher : WATCHED_BY_UNKNOWN;
}

static void lend_flags_locked(struct mirror *mirror, int fd, uint32_t own_id)
{
	struct fd_slot *slot = &mirror->table->slots[fd];
	struct descriptor *descriptor = &mirror->shared->fds[fd];
	const struct streams *shared = &mirror->shared->streams;
	int flags = slot->file->flags;
	// The stub may still add an entry under a right that it had before.
	uint64_t written = shared->written, fillings = descriptor->view & ~(uint64_t)UINT32_MAX;
	if (flags & ~(O_ACCMODE | O_NONBLOCK) || written != mirror->replayed)
		return;
	descriptor->view = fillings | (own_id ?: watcher_of(slot->file, fd));
	if (shared->written != written)
		return;
	descriptor->word &= ~(uint64_t)(FD_NONBLOCK | FD_ACCESS);
	descriptor->word |= FD_MAY_MOVE | (flags & O_NONBLOCK ? FD_NONBLOCK : 0) |
			    (uint64_t)(flags & O_ACCMODE) << FD_ACCESS_SHIFT;
	slot->is_lent = true;
}

static void note_arrival(struct wait_entry *entry, uint32_t events)
{
	*container_of(entry, struct stream_buffer, arrival)->word &=
		~position_bits(STREAM_UNCHANGED);
}

// NULL if it is not to be filled now.
static struct stream_buffer *take_buffer_locked(struct mirror *mirror, int fd, struct file *file)
{
	if (!mirror->buffers)
		mirror->buffers =
			NEW_ARRAY(mirror->table->account, struct stream_buffer, STREAM_BUFFERS);
	struct stream_buffer *buffer = buffer_of(mirror, fd);
	if (!buffer || buffer->is_filling ||
	    (buffer->word && buffer->fd == fd && *buffer->word & position_bits(STREAM_UNCHANGED)))
		return NULL;
	recall_data_locked(mirror, buffer);
	if (buffer->file)
		return NULL;
	*buffer = (struct stream_buffer){
		.fd = fd,
		.word = word_of(mirror, fd),
		.is_filling = true,
		.arrival = { .events = POLLIN | POLLPRI | POLLRDHUP | POLLERR | POLLHUP,
			     .notify = note_arrival },
	};
	mirror->shared->fds[fd].view += ONE_FILLING;
	*buffer->word |= position_bits(STREAM_UNCHANGED);
	waitq_add(file_waitq(file), &buffer->arrival);
	return buffer;
}

static void fill(struct mirror *mirror, struct stream_buffer *buffer, struct file *file)
{
	struct iobuf room = iobuf_of(mirror->shared->stream_buffers[buffer - mirror->buffers],
				     STREAM_BUFFER_SIZE);
	bool ends = false;
	long len = file->ops->peek(file, &room, &ends);
	GUARD(&mirror->table->lock);
	buffer->is_filling = false;
	file->is_never_peeked = len == -EOPNOTSUPP;
	if (len < 0)
		recall_data_locked(mirror, buffer);
	if (!buffer->word)
		return;
	buffer->len = (uint32_t)len;
	*buffer->word |= position_bits(buffer->len << STREAM_LEN_SHIFT | STREAM_FILLED |
				       (ends ? STREAM_ENDS : 0));
}

// The file, if no one else has it but for `holders` references of the caller's.
static struct file *lone_file_locked(struct mirror *mirror, int fd, int holders)
{
	if (mirror->state != MIRROR_ON || fd < 0 || fd >= mirror->fd_count || mirror->catching_up)
		return NULL;
	struct file *file = mirror->table->slots[fd].file;
	return file && file->ref.count == 1 + holders && is_stream_or_epoll(file) ? file : NULL;
}

// Gives a reference to the file if there is more to do, which needs earlier locks.
static struct file *begin_offer(struct mirror *mirror, int fd, struct stream_buffer **buffer)
{
	GUARD(&mirror->table->lock);
	struct file *file = lone_file_locked(mirror, fd, 0);
	if (!file)
		return NULL;
	const struct fd_slot *slot = &mirror->table->slots[fd];
	if (kind_of(file) == FD_EPOLL)
		return slot->is_lent ? NULL : file_get(file);
	if (!slot->is_lent)
		lend_flags_locked(mirror, fd, 0);
	if (slot->is_lent && file->ops->peek && !file->is_never_peeked)
		*buffer = take_buffer_locked(mirror, fd, file);
	return *buffer ? file_get(file) : NULL;
}

void mirror_offer_stream(struct mirror *mirror, int fd)
{
	struct stream_buffer *buffer = NULL;
	OWNED(file) file = begin_offer(mirror, fd, &buffer);
	if (buffer)
		fill(mirror, buffer, file);
	if (buffer || !file)
		return;
	// As many again may be written while the outbox is being replayed.
	uint32_t id = file->ops->prepare_controls(file, 2 * OUTBOX_SIZE);
	GUARD(&mirror->table->lock);
	if (id && lone_file_locked(mirror, fd, 1) == file && !file->epoll_watcher &&
	    !mirror->table->slots[fd].is_lent)
		lend_flags_locked(mirror, fd, id);
}
