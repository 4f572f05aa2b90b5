// The syscalls that send and receive.
#include "sentry/socket/socket.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/signal.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/timespec.h"

enum {
	CONTROL_IN_MAX = 128 << 10, // net.core.optmem_max
	CONTROL_OUT_MAX = 2048,	    // more than any message carries
};

#define MESSAGE(name, ...) CLEANUP(message_clear) struct message name = { __VA_ARGS__ }

struct guest_msghdr {
	gaddr name;
	int name_len, padding;
	gaddr iovecs;
	size_t iovec_count;
	gaddr control;
	size_t control_len;
	int flags;
};
_Static_assert(sizeof(struct guest_msghdr) == sizeof(struct msghdr), "struct msghdr");

static int with_file_flags(const struct file *file, unsigned flags)
{
	return (int)flags | (file->flags & O_NONBLOCK ? MSG_DONTWAIT : 0);
}

static bool is_interruption(long result)
{
	return result == -ERESTARTSYS || result == -EINTR;
}

static long send_message(struct task *t, struct file *file, struct message *message)
{
	struct socket *socket = socket_of(file);
	SOCKET_WAIT(wait, file, message->flags, POLLOUT);
	size_t before = iobuf_skip(message->data, t->waiter.call.done);
	if (before && message->rights) // they went with the first part
		rights_put(MOVE(message->rights));
	long sent = 0, result;
	do {
		message->continued = before || sent;
		result = socket_send_as(t, socket, message);
		if (result == -ECONNREFUSED && message->address)
			result = host_unix_reach(t, socket, message->address)
					 ?: socket_send_as(t, socket, message);
		if (!sent && result != -EAGAIN)
			socket_notice(t, "send", message->address, result);
		if (result == -EAGAIN)
			result = socket_wait(&wait);
		else if (result >= 0 && (!message->data->left ||
					 (message->at_boundary && message->flags & MSG_DONTWAIT)))
			return call_add_progress(sent + result, false);
		else if (result > 0)
			sent += result;
	} while (result >= 0);
	socket_explain(t, socket, message->address, result);
	if (before || sent)
		return call_add_progress(sent, is_interruption(result));
	if (result == -EPIPE && socket->type == SOCK_STREAM && !(message->flags & MSG_NOSIGNAL))
		signal_send_self(t, SIGPIPE);
	return result;
}

// How many bytes a receive waits for.
static size_t least_wanted(const struct socket *socket, const struct message *message)
{
	if (socket->type != SOCK_STREAM || (message->flags & (MSG_OOB | MSG_ERRQUEUE)))
		return 0;
	size_t low_water = (size_t)READ_ONCE(socket->options.receive_low_water);
	return message->flags & MSG_WAITALL ? message->data->left
					    : MIN(message->data->left, low_water);
}

// Of a call that a snapshot cut short.
static size_t call_take_progress(void)
{
	size_t done = waiter_current()->call.done;
	waiter_current()->call.done = 0;
	return done;
}

static long receive_message(struct file *file, struct message *message)
{
	struct socket *socket = socket_of(file);
	int flags = message->flags | (message->flags & (MSG_ERRQUEUE | MSG_OOB) ? MSG_DONTWAIT : 0);
	SOCKET_WAIT(wait, file, flags, POLLIN);
	size_t wanted = least_wanted(socket, message);
	bool peek = flags & MSG_PEEK;
	struct waiter *waiter = waiter_current();
	for (long received = (long)iobuf_skip(message->data, call_take_progress());;) {
		if (peek) // each look starts from the beginning
			iobuf_rewind(message->data, message->data->done);
		message->continued = received > 0;
		long result = socket_receive(socket, message);
		if (result == 0 || (result < 0 && result != -EAGAIN))
			return received ? received : result;
		if (result > 0) {
			received = peek ? result : received + result;
			if ((size_t)received >= wanted || message->at_boundary)
				return received;
			if (!peek)
				continue;
			if (socket->family == AF_UNIX || (socket_poll(socket) & POLLRDHUP))
				return received;
		}
		result = socket_wait(&wait);
		if (peek && is_interruption(result) && waiter->freezing)
			return result; // to look again
		if (result < 0)
			return call_add_progress(received ?: result, is_interruption(result));
	}
}

long sys_sendto(struct task *t, int fd, gaddr data, size_t len, unsigned flags, gaddr guest_address,
		int address_len)
{
	if (!guest_range_is_valid(data, MIN(len, ABI_RW_MAX)))
		return -EFAULT;
	OWNED(file) file = NULL;
	TRY(socket_file_get(t, fd, &file));
	struct iobuf buf = iobuf_of_guest(t, data, len);
	MESSAGE(message, .data = &buf, .flags = with_file_flags(file, flags));
	struct socket_address address;
	if (!gaddr_is_null(guest_address)) {
		TRY(socket_address_fetch(t, guest_address, address_len, &address));
		message.address = address.len ? &address : NULL;
	}
	return send_message(t, file, &message);
}

long sys_recvfrom(struct task *t, int fd, gaddr data, size_t len, unsigned flags,
		  gaddr guest_address, gaddr address_len)
{
	if (!guest_range_is_valid(data, MIN(len, ABI_RW_MAX)))
		return -EFAULT;
	OWNED(file) file = NULL;
	TRY(socket_file_get(t, fd, &file));
	struct iobuf buf = iobuf_of_guest(t, data, len);
	struct socket_address address;
	address.len = 0;
	MESSAGE(message, .data = &buf, .flags = with_file_flags(file, flags),
		.address = gaddr_is_null(guest_address) ? NULL : &address);
	long received = TRY(receive_message(file, &message));
	if (message.address) {
		int room;
		TRY(copy_in(t, &room, address_len, sizeof room));
		TRY(socket_address_store(t, &address, guest_address, room, address_len));
	}
	return received;
}

static long fetch_header(struct task *t, gaddr at, struct guest_msghdr *header,
			 struct guest_iovecs *data)
{
	TRY(copy_in(t, header, at, sizeof *header));
	if (gaddr_is_null(header->name))
		header->name_len = 0;
	if (header->name_len < 0)
		return -EINVAL;
	header->name_len = MIN(header->name_len, (int)sizeof(struct sockaddr_storage));
	if (header->iovec_count > ABI_IOV_MAX)
		return -EMSGSIZE;
	return guest_iovecs_fetch(t, header->iovecs, header->iovec_count, data);
}

// `whole` tells whether all of the data went.
static long send_from_header(struct task *t, struct file *file, gaddr at, unsigned flags,
			     bool *whole)
{
	struct guest_msghdr header;
	GUEST_IOVECS(data);
	TRY(fetch_header(t, at, &header, &data));
	struct socket_address address;
	TRY(socket_address_fetch(t, header.name, header.name_len, &address));
	MESSAGE(message, .data = &data.buf, .flags = with_file_flags(file, flags),
		.address = address.len ? &address : NULL);
	SCRATCH void *control = NULL;
	if (header.control_len) {
		if (header.control_len < CONTROL_IN_MAX)
			control = mem_alloc_raw(t->account, header.control_len);
		if (!control)
			return -ENOBUFS;
		TRY(copy_in(t, control, header.control, header.control_len));
		message.control_in = cursor_of(control, header.control_len);
		TRY(control_import(t, socket_of(file), &message));
	}
	long sent = send_message(t, file, &message);
	*whole = !data.buf.left;
	return sent;
}

// Leaves the padding between the messages as it was.
static long store_control(struct task *t, gaddr at, const uint8_t *control, size_t len)
{
	for (size_t done = 0, size; done < len; done += CMSG_ALIGN(size)) {
		memcpy(&size, control + done + offsetof(struct cmsghdr, cmsg_len), sizeof size);
		TRY(copy_out(t, gaddr_add(at, done), control + done, size));
	}
	return 0;
}

// `result_flags` are those that the guest is given.
static long receive_to_header(struct task *t, struct file *file, gaddr at, unsigned flags,
			      int *result_flags)
{
	struct guest_msghdr header;
	GUEST_IOVECS(data);
	TRY(fetch_header(t, at, &header, &data));
	struct socket_address address;
	address.len = 0;
	UNZEROED uint8_t control[CONTROL_OUT_MAX];
	size_t room = gaddr_is_null(header.control) ? 0 : MIN(header.control_len, sizeof control);
	MESSAGE(message, .data = &data.buf, .flags = with_file_flags(file, flags),
		.address = &address, .control_out = writer_of(control, room),
		.result_flags = (int)flags & MSG_CMSG_CLOEXEC);
	long received = TRY(receive_message(file, &message));
	control_export(t, socket_of(file), &message);
	if (!gaddr_is_null(header.name))
		TRY(socket_address_store(t, &address, header.name, header.name_len,
					 gaddr_add(at, offsetof(struct guest_msghdr, name_len))));
	header.control_len = message.control_out.len;
	header.flags = *result_flags = message.result_flags;
	TRY(store_control(t, header.control, control, header.control_len));
	TRY(copy_out(t, gaddr_add(at, offsetof(struct guest_msghdr, control_len)),
		     (char *)&header + offsetof(struct guest_msghdr, control_len),
		     sizeof header.control_len + sizeof header.flags));
	return received;
}

long sys_sendmsg(struct task *t, int fd, gaddr header, unsigned flags)
{
	OWNED(file) file = NULL;
	TRY(socket_file_get(t, fd, &file));
	bool whole;
	return send_from_header(t, file, header, flags, &whole);
}

long sys_recvmsg(struct task *t, int fd, gaddr header, unsigned flags)
{
	OWNED(file) file = NULL;
	TRY(socket_file_get(t, fd, &file));
	int result_flags;
	return receive_to_header(t, file, header, flags, &result_flags);
}

static long store_length(struct task *t, gaddr entry, long result)
{
	unsigned len = (unsigned)TRY(result);
	return copy_out(t, gaddr_add(entry, offsetof(struct mmsghdr, msg_len)), &len, sizeof len);
}

// A batch that a snapshot cut short has for its progress twice the number of whole messages, and
// one more if the next has begun. That one's length says how far it has come.
static long batch_resume(struct task *t, gaddr entries)
{
	size_t progress = call_take_progress();
	unsigned len = 0;
	if (progress % 2)
		TRY(copy_in(t, &len,
			    gaddr_add(entries, progress / 2 * sizeof(struct mmsghdr) +
						       offsetof(struct mmsghdr, msg_len)),
			    sizeof len));
	t->waiter.call.done = MIN(len, (unsigned)INT32_MAX);
	return (long)progress / 2;
}

// `result` is that of message number `index`. Gives whether the batch ends with it.
static bool batch_is_cut_short(struct task *t, long index, long result)
{
	bool has_begun = call_take_progress();
	if (!has_begun && !(is_interruption(result) && t->waiter.freezing))
		return false;
	t->waiter.call.done = 2 * (size_t)index + has_begun;
	return true;
}

long sys_sendmmsg(struct task *t, int fd, gaddr entries, unsigned count, unsigned flags)
{
	OWNED(file) file = NULL;
	TRY(socket_file_get(t, fd, &file));
	long done = TRY(batch_resume(t, entries));
	for (bool whole = true; whole && done < MIN(count, (unsigned)ABI_IOV_MAX); done++) {
		gaddr entry = gaddr_add(entries, (size_t)done * sizeof(struct mmsghdr));
		long result =
			store_length(t, entry, send_from_header(t, file, entry, flags, &whole));
		whole &= !batch_is_cut_short(t, done, result);
		if (result < 0)
			return done ? done : result;
	}
	return done;
}

// An error that follows some messages is kept for the next call.
static void defer_error(struct socket *socket, long error)
{
	if (error == -EAGAIN || is_interruption(error))
		return;
	GUARD(socket->lock);
	socket->error = (int)-error;
}

// As on Linux, the timeout is looked at only between messages.
long sys_recvmmsg(struct task *t, int fd, gaddr entries, unsigned count, unsigned flags,
		  gaddr timeout)
{
	int64_t deadline;
	TRY(timeout_fetch(t, timeout, &deadline));
	OWNED(file) file = NULL;
	TRY(socket_file_get(t, fd, &file));
	if (!(flags & MSG_ERRQUEUE) && !t->waiter.call.done) {
		GUARD(socket_of(file)->lock);
		TRY(socket_take_error_locked(socket_of(file)));
	}
	long done = TRY(batch_resume(t, entries));
	for (bool go_on = true; go_on && done < MIN(count, (unsigned)ABI_IOV_MAX); done++) {
		gaddr entry = gaddr_add(entries, (size_t)done * sizeof(struct mmsghdr));
		unsigned now = flags | (done && (flags & MSG_WAITFORONE) ? MSG_DONTWAIT : 0);
		int result_flags = 0;
		long result = store_length(t, entry,
					   receive_to_header(t, file, entry, now, &result_flags));
		bool is_cut_short = batch_is_cut_short(t, done, result);
		if (result < 0 && !done)
			return result;
		if (result < 0) {
			defer_error(socket_of(file), result);
			break;
		}
		go_on = !is_cut_short && !(result_flags & MSG_OOB) &&
			(deadline == NEVER || clock_now() < deadline);
	}
	if (done && !gaddr_is_null(timeout))
		TRY(timespec_store(t, timeout, MAX(deadline - clock_now(), (int64_t)0)));
	return done;
}
