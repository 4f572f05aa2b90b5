// The stub's side of streams.h.

#include <sys/epoll.h>
#include <sys/socket.h>

#include "platform/stub/stub.h"

static bool is_alone(const struct descriptor_ref *ref, uint64_t kind)
{
	return (ref->word & FD_KIND) == kind && ref->word & FD_MAY_MOVE;
}

static uint16_t connection_of(uint64_t fd)
{
	return published->streams.connections[(uint32_t)fd % STREAM_BUFFERS];
}

// Whether the outbox has data for this socket from its other end. That may be the socket itself.
static bool awaits_own_send(uint64_t fd)
{
	const struct streams *streams = &published->streams;
	uint64_t next = streams->replayed, written = streams->written & ~OUTBOX_CLOSED;
	for (; next < written; next++) {
		const struct outbox_entry *entry = &published->outbox[next % OUTBOX_SIZE];
		if (entry->operation == OUTBOX_SEND &&
		    entry->send.connection == connection_of(fd) &&
		    (entry->file.number != (uint32_t)fd || !entry->send.connection))
			return true;
	}
	return false;
}

long stream_read(struct stub_thread *t, const struct descriptor_ref *ref, const uint64_t *a,
		 bool may_wait)
{
	const uint32_t needed = STREAM_UNCHANGED | STREAM_FILLED;
	if (!is_alone(ref, FD_STREAM) || (ref->position & needed) != needed || !a[2] ||
	    !is_guest_range(a[1], a[2]) || awaits_own_send(a[0]) ||
	    ref->descriptor->word != ref->word)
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

static bool outbox_lock(void)
{
	return !atomic_exchange(&published->streams.outbox_is_busy, 1);
}

static long outbox_unlock(long result)
{
	atomic_store_explicit(&published->streams.outbox_is_busy, 0, memory_order_release);
	return result;
}

// The number of the next entry, or CROSS if the outbox is full or closed.
static long outbox_next(void)
{
	uint64_t written = published->streams.written;
	return written - published->streams.replayed < OUTBOX_SIZE ? (long)written : CROSS;
}

static long outbox_add(long number, const struct outbox_entry *entry)
{
	uint64_t written = (uint64_t)number;
	published->outbox[written % OUTBOX_SIZE] = *entry;
	return atomic_compare_exchange_strong(&published->streams.written, &written, written + 1)
		       ? 0
		       : CROSS;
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
	struct outbox_entry entry = { operation, outbox_fd_of(a[2], &ref),
				      .control = { outbox_fd_of(a[0], &instance), event.events,
						   event.data.u64 } };
	long number = TRY(outbox_next());
	TRY(outbox_add(number, &entry));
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
	    event.events & EPOLLEXCLUSIVE || !outbox_lock())
		return CROSS;
	return outbox_unlock(control(t, a, event));
}

static void judge_last_send(struct stub_thread *t)
{
	enum { PROMPT_CYCLES = 100000 }; // a few crossings' worth
	if (!t->sent_at)
		return;
	uint8_t *count = &t->slot->answers.prompt_sends;
	bool was_prompt = __builtin_ia32_rdtsc() - t->sent_at < PROMPT_CYCLES;
	*count = was_prompt ? *count + (*count < PROMPT_SENDS) : 0;
	t->sent_at = 0;
}

bool sends_are_out(struct stub_thread *t)
{
	if (t->sent_at)
		t->slot->answers.prompt_sends = 0;
	t->sent_at = 0;
	return !t->has_sent_alone;
}

void sends_before_crossing(struct stub_thread *t)
{
	judge_last_send(t);
	t->has_sent_alone = false;
}

void sends_after_crossing(struct stub_thread *t)
{
	if (t->is_sending)
		t->sent_at = __builtin_ia32_rdtsc();
	t->is_sending = false;
}

// Another thread's entry may be void, and would pass for the one that spends the credit.
static bool has_send_in_outbox(uint64_t fd)
{
	const struct streams *streams = &published->streams;
	uint64_t next = streams->replayed, written = streams->written & ~OUTBOX_CLOSED;
	for (; next < written; next++) {
		const struct outbox_entry *entry = &published->outbox[next % OUTBOX_SIZE];
		if (entry->operation == OUTBOX_SEND && entry->file.number == (uint32_t)fd)
			return true;
	}
	return false;
}

static long spend_credit(uint64_t fd, const struct descriptor_ref *ref, const struct iovec *parts,
			 size_t count)
{
	long number = TRY(has_send_in_outbox(fd) ? CROSS : outbox_next());
	size_t len = 0;
	for (const struct iovec *part = parts; part < parts + count; len += part++->iov_len) {
		if (part->iov_len > STREAM_BUFFER_SIZE - len)
			return CROSS;
		TRY(copy_from_guest(published->outbox_data[number % OUTBOX_SIZE] + len,
				    (uint64_t)part->iov_base, part->iov_len));
	}
	struct outbox_entry entry = {
		OUTBOX_SEND, outbox_fd_of(fd, ref),
		.send = { (uint32_t)len, (uint32_t)(ref->second / ONE_FILLING), connection_of(fd) }
	};
	TRY(len ? outbox_add(number, &entry) : CROSS);
	uint64_t spent =
		fd_with_position(ref->word, ref->position ^ (STREAM_MAY_SEND | STREAM_SENT));
	return descriptor_replace(ref, spent, ref->second) ? (long)len : CROSS;
}

static long send_parts(struct stub_thread *t, uint64_t fd, const struct iovec *parts, size_t count)
{
	struct descriptor_ref ref;
	if (!descriptor_find(t, fd, &ref) || !is_alone(&ref, FD_STREAM) ||
	    !(ref.position & STREAM_FILLED))
		return CROSS;
	judge_last_send(t);
	bool has_credit =
		ref.position & STREAM_MAY_SEND && t->slot->answers.prompt_sends == PROMPT_SENDS;
	long result = has_credit && outbox_lock()
			      ? outbox_unlock(spend_credit(fd, &ref, parts, count))
			      : CROSS;
	t->is_sending = result == CROSS;
	TRY(result);
	t->has_sent_alone = true;
	t->sent_at = __builtin_ia32_rdtsc();
	return result;
}

long answer_write(struct stub_thread *t, const uint64_t *a)
{
	return count_answered(&t->slot->answers.writes,
			      send_parts(t, a[0], &(struct iovec){ (void *)a[1], a[2] }, 1));
}

long answer_writev(struct stub_thread *t, const uint64_t *a)
{
	struct iovec parts[8];
	if (a[2] > ARRAY_SIZE(parts))
		return CROSS;
	TRY(copy_from_guest(parts, a[1], a[2] * sizeof *parts));
	return count_answered(&t->slot->answers.writes, send_parts(t, a[0], parts, a[2]));
}

long answer_sendto(struct stub_thread *t, const uint64_t *a)
{
	if ((uint32_t)a[3] & ~(uint32_t)(MSG_DONTWAIT | MSG_NOSIGNAL) || a[4])
		return CROSS;
	return send_parts(t, a[0], &(struct iovec){ (void *)a[1], a[2] }, 1);
}
