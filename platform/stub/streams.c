// The stub's side of streams.h.

#include <sys/epoll.h>
#include <sys/socket.h>

#include "platform/stub/stub.h"

static bool is_alone(const struct descriptor_ref *ref, uint64_t kind)
{
	return (ref->word & FD_KIND) == kind && ref->word & FD_MAY_MOVE;
}

long stream_read(struct stub_thread *t, const struct descriptor_ref *ref, const uint64_t *a,
		 bool may_wait)
{
	const uint32_t needed = STREAM_UNCHANGED | STREAM_FILLED;
	if (!is_alone(ref, FD_STREAM) || (ref->position & needed) != needed || !a[2] ||
	    !is_guest_range(a[1], a[2]))
		return CROSS;
	uint32_t start = ref->position & STREAM_COUNT_MASK;
	uint32_t left = (ref->position >> STREAM_LEN_SHIFT & STREAM_COUNT_MASK) - start;
	if (!left && ref->position & STREAM_ENDS)
		return 0;
	if (!left) {
		// Nothing arrives while this thread's Sentry thread, which polls the link, waits.
		bool waits = may_wait && !(ref->word & FD_NONBLOCK);
		return waits || t->slot->answers.reports_waits ? CROSS : -EAGAIN;
	}
	unsigned buffer = (uint32_t)a[0] % STREAM_BUFFERS;
	uint32_t len = (uint32_t)MIN(a[2], (uint64_t)left);
	TRY(copy_to_guest(a[1], published->stream_buffers[buffer] + start, len));
	if (!descriptor_replace(ref, fd_with_position(ref->word, ref->position + len), ref->second))
		return CROSS;
	published->streams.were_read |= UINT64_C(1) << buffer;
	return len;
}

long answer_recvfrom(struct stub_thread *t, const uint64_t *a)
{
	struct descriptor_ref ref;
	if ((uint32_t)a[3] & ~(uint32_t)(MSG_DONTWAIT | MSG_NOSIGNAL) || a[4] ||
	    !descriptor_find(t, a[0], &ref))
		return CROSS;
	return stream_read(t, &ref, a, !(a[3] & MSG_DONTWAIT));
}

static struct outbox_fd outbox_fd_of(uint64_t fd, const struct descriptor_ref *ref)
{
	return (struct outbox_fd){ (uint32_t)fd, (uint32_t)fd_serial(ref->word) };
}

static bool outbox_add(const struct outbox_entry *entry)
{
	struct streams *streams = &published->streams;
	uint64_t written = streams->written;
	if (written - streams->replayed >= OUTBOX_SIZE) // or it is closed
		return false;
	published->outbox[written % OUTBOX_SIZE] = *entry;
	return atomic_compare_exchange_strong(&streams->written, &written, written + 1);
}

// False if the descriptor has changed since it was found.
static bool set_watcher(const struct descriptor_ref *ref, uint32_t id)
{
	return descriptor_replace(ref, ref->word, (ref->second & ~(uint64_t)UINT32_MAX) | id);
}

static void forget_watcher(struct descriptor_ref ref)
{
	uint64_t serial = fd_serial(ref.word);
	do {
		ref.word = ref.descriptor->word;
		ref.second = ref.descriptor->view;
	} while (fd_serial(ref.word) == serial && !set_watcher(&ref, WATCHED_BY_UNKNOWN));
}

static long control(struct stub_thread *t, const uint64_t *a, struct epoll_event event)
{
	struct descriptor_ref instance, ref;
	if (!descriptor_find(t, a[0], &instance) || !descriptor_find(t, a[2], &ref) ||
	    !is_alone(&instance, FD_EPOLL) || !is_alone(&ref, FD_STREAM))
		return CROSS;
	uint32_t id = (uint32_t)instance.second, watcher = (uint32_t)ref.second;
	uint32_t operation = (uint32_t)a[1];
	if (watcher != id && watcher != WATCHED_BY_NONE)
		return CROSS;
	if ((operation == EPOLL_CTL_ADD) == (watcher == id))
		return watcher == id ? -EEXIST : -ENOENT;
	if (!outbox_add(&(struct outbox_entry){ outbox_fd_of(a[0], &instance),
						outbox_fd_of(a[2], &ref), operation, event.events,
						event.data.u64 }))
		return CROSS;
	if (!set_watcher(&ref, operation == EPOLL_CTL_DEL ? WATCHED_BY_NONE : id)) {
		forget_watcher(ref);
		*t->interrupt = 1;
	}
	if (instance.descriptor->word != instance.word)
		*t->interrupt = 1;
	return 0;
}

// Go offers each file that it opens to its poller.
static bool cannot_be_polled(struct stub_thread *t, const uint64_t *a)
{
	struct descriptor_ref instance, ref;
	return descriptor_find(t, a[0], &instance) && (instance.word & FD_KIND) != FD_PATH &&
	       descriptor_find(t, a[2], &ref) &&
	       ((ref.word & FD_KIND) == FD_REGULAR || (ref.word & FD_KIND) == FD_DIRECTORY);
}

long answer_epoll_ctl(struct stub_thread *t, const uint64_t *a)
{
	uint32_t operation = (uint32_t)a[1];
	struct epoll_event event = { 0 };
	if (operation != EPOLL_CTL_DEL)
		TRY(copy_from_guest(&event, a[3], sizeof event));
	if (cannot_be_polled(t, a))
		return -EPERM;
	if (operation < EPOLL_CTL_ADD || operation > EPOLL_CTL_MOD ||
	    event.events & EPOLLEXCLUSIVE || atomic_exchange(&published->streams.outbox_is_busy, 1))
		return CROSS;
	long result = control(t, a, event);
	atomic_store_explicit(&published->streams.outbox_is_busy, 0, memory_order_release);
	return result;
}
