// Sending and receiving on Unix sockets. A message counts against its sender's buffer until it has
// been read.
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "base/relay_protocol.h"
#include "net/core/filter.h"
#include "net/unix/unix.h"

enum { DATAGRAMS_QUEUED_MAX = 512, STREAM_MESSAGE_MAX = 128 << 10, DATAGRAM_RESERVE = 32 };
enum { STREAM_MESSAGE_MIN = 512 }; // when memory is short

static size_t send_buffer(const struct unix_socket *u)
{
	return (size_t)READ_ONCE(u->socket.options.send_buffer);
}

static bool is_writable(const struct unix_socket *u)
{
	return !u->socket.listening && u->sent_bytes * 4 <= send_buffer(u);
}

static bool is_full_for(const struct unix_socket *to, const struct unix_socket *from)
{
	return to->peer != from && to->message_count > DATAGRAMS_QUEUED_MAX;
}

static struct rights *take_rights_locked(struct unix_message *queued)
{
	if (queued->rights)
		rights_arrive_locked(queued->rights);
	return MOVE(queued->rights);
}

void unix_append_locked(struct unix_socket *to, struct unix_socket *from,
			struct unix_message *queued)
{
	queued->from = unix_hold_locked(from);
	from->sent_bytes += queued->len + MESSAGE_OVERHEAD;
	list_append(&to->messages, &queued->node);
	to->message_count++;
	to->unread_bytes += queued->len - queued->consumed;
	if (queued->urgency != UNIX_URGENT)
		return;
	if (to->urgent) // which becomes ordinary data
		to->urgent->urgency = UNIX_PLAIN;
	to->urgent = queued;
}

static void dequeue_locked(struct unix_socket *u, struct unix_message *queued)
{
	list_remove(&u->messages, &queued->node);
	if (u->urgent == queued)
		u->urgent = NULL;
	u->unread_bytes -= queued->len - queued->consumed;
	if (u->message_count-- == DATAGRAMS_QUEUED_MAX + 1)
		unix_wake_stalled_locked();
	struct unix_socket *from = queued->from;
	from->sent_bytes -= queued->len + MESSAGE_OVERHEAD;
	if (!from->sent_bytes)
		backpressure_release(&from->socket.pressure);
	if (is_writable(from))
		waitq_wake(&from->socket.events, POLL_WRITABLE | POLLWRBAND);
	unix_drop_locked(from);
	handle_drop(&queued->sender.process);
	mem_free(queued);
}

void unix_purge_locked(struct unix_socket *u, struct list *discarded)
{
	LIST_FOR_EACH(queued, &u->messages, struct unix_message, node) {
		struct rights *rights = take_rights_locked(queued);
		if (rights)
			list_append(discarded, &rights->node);
		dequeue_locked(u, queued);
	}
}

void unix_leave_peer_locked(struct unix_socket *u, struct list *discarded)
{
	struct unix_socket *peer = MOVE(u->peer);
	u->connected = false;
	if (!peer)
		return;
	if (u->message_count && peer->peer == u) {
		peer->socket.error = ECONNRESET;
		waitq_wake(&peer->socket.events, POLLERR);
	}
	unix_purge_locked(u, discarded);
	unix_drop_locked(peer);
}

// What depends on the sender alone.
static long check_sender_locked(struct unix_socket *u, const struct message *message)
{
	struct socket *socket = &u->socket;
	if (socket->type != SOCK_DGRAM && !u->peer)
		return -ENOTCONN;
	if (socket->type != SOCK_STREAM && socket->error)
		return socket_take_error_locked(socket);
	if (socket->shutdown & SHUT_SEND)
		return -EPIPE;
	bool needs_room = socket->type != SOCK_STREAM || message->data->left;
	return needs_room && u->sent_bytes >= send_buffer(u) ? -EAGAIN : 0;
}

// Where a message of `u` goes, if it can go now. `target` is NULL for the peer.
static long find_receiver_locked(struct unix_socket *u, const struct unix_target *target,
				 const struct message *message, struct unix_socket **out)
{
	struct socket *socket = &u->socket;
	struct unix_socket *to = u->peer;
	TRY(check_sender_locked(u, message));
	if (target)
		TRY(unix_find_locked(u, target, &to));
	if (!to)
		return -ENOTCONN;
	if (socket->type == SOCK_DGRAM && to->closed)
		return -ECONNREFUSED;
	if (to->peer && to->peer != u)
		return -EPERM;
	if (to->socket.shutdown & SHUT_RECEIVE)
		return -EPIPE;
	if (socket->type == SOCK_STREAM && !message->data->left)
		return 0;
	if (is_full_for(to, u)) {
		unix_stall_locked(u);
		return -EAGAIN;
	}
	*out = to;
	return 0;
}

// Gives a message of `len` bytes, or for a stream that is short of memory, of fewer.
static long message_new_locked(struct unix_socket *u, struct account *account, size_t len,
			       struct unix_message **out)
{
	size_t least = u->socket.type == SOCK_STREAM ? MIN(len, (size_t)STREAM_MESSAGE_MIN) : len;
	struct buffer_request request = { account, USE_SOCKETS, sizeof **out + least,
					  !u->sent_bytes };
	size_t size = MIN(buffer_room(request), sizeof **out + len);
	struct unix_message *queued = size ? mem_alloc_data(account, USE_SOCKETS, size) : NULL;
	if (!queued)
		return backpressure_stall(&u->socket.pressure, &u->socket.events, request);
	*queued = (struct unix_message){ .len = size - sizeof *queued };
	*out = queued;
	return 0;
}

// Leaves `out` alone if there is nothing to send.
static long take_room(struct unix_socket *u, const struct socket_caller *caller,
		      const struct unix_target *target, const struct message *message, size_t len,
		      struct unix_message **out)
{
	struct unix_socket *to;
	GUARD(&unix_lock);
	int type = u->socket.type;
	if (type == SOCK_DGRAM || (type == SOCK_SEQPACKET && u->peer && !u->socket.error))
		TRY(unix_name_if_needed_locked(u));
	TRY(check_sender_locked(u, message));
	// Linux reads a datagram before it hears the receiver refuse it, and so enqueue tells that.
	long found = find_receiver_locked(u, target, message, &to);
	if (type == SOCK_STREAM || (found != -EPIPE && found != -EPERM))
		TRY(found);
	return len || type != SOCK_STREAM ? message_new_locked(u, caller->account, len, out) : 0;
}

// Takes `queued` on success. The message's data is at the position it had before the copy.
static long enqueue(struct unix_socket *u, const struct socket_caller *caller,
		    const struct unix_target *target, struct message *message,
		    struct unix_message *queued)
{
	struct unix_socket *to = NULL;
	GUARD(&unix_lock);
	TRY(find_receiver_locked(u, target, message, &to));
	CHECK(to);
	if (message->rights && (to->is_relayed || !to->socket.options.pass_rights))
		return -EPERM;
	if (to->is_relayed && u->socket.type != SOCK_STREAM && queued->len > RELAY_FRAME_MAX)
		return -EMSGSIZE;
	long kept = u->socket.type == SOCK_STREAM
			    ? (long)queued->len
			    : socket_filter_bytes(&to->socket, queued->data, queued->len);
	if (kept < 0) {
		mem_free(queued);
		return 0;
	}
	queued->len = (size_t)kept;
	queued->urgency =
		(message->flags & MSG_OOB) && message->data->left == 1 ? UNIX_URGENT : UNIX_PLAIN;
	if (message->rights)
		TRY(rights_depart_locked(message->rights));
	queued->rights = MOVE(message->rights);
	queued->sender = message->sender;
	if (!queued->sender.process.object &&
	    (options_want_sender(&u->socket.options) || options_want_sender(&to->socket.options) ||
	     to->pending_node.linked))
		queued->sender =
			(struct sender){ caller->process, caller->cred->uid, caller->cred->gid };
	queued->sender.process = handle_copy(queued->sender.process);
	if (to->socket.options.timestamp)
		queued->sent_at = clock_read(CLOCK_REALTIME);
	unix_append_locked(to, u, queued);
	waitq_wake(&to->socket.events, POLL_READABLE | (to->urgent ? POLLPRI : 0));
	return 0;
}

static long send_one(struct unix_socket *u, const struct socket_caller *caller,
		     const struct unix_target *target, struct message *message, size_t len)
{
	struct unix_message *queued = NULL;
	TRY(take_room(u, caller, target, message, len, &queued));
	if (!queued)
		return 0;
	len = queued->len;
	long result = message_fetch(message, queued->data, len);
	if (result == 0) {
		iobuf_rewind(message->data, len);
		result = enqueue(u, caller, target, message, queued);
	}
	if (result < 0) {
		mem_free(queued);
		return result;
	}
	return (long)iobuf_skip(message->data, len);
}

static long send_stream(struct unix_socket *u, const struct socket_caller *caller,
			struct message *message)
{
	if (message->address)
		return READ_ONCE(u->connected) ? -EISCONN : -EOPNOTSUPP;
	long sent = 0;
	do {
		// Two messages fit in the buffer, so that the reader and the writer overlap.
		size_t len = MIN(message->data->left,
				 MIN(send_buffer(u) / 2, (size_t)STREAM_MESSAGE_MAX));
		if ((message->flags & MSG_OOB) && len > 1 && len == message->data->left)
			len--;
		long result = send_one(u, caller, NULL, message, len);
		if (result < 0)
			return sent ? sent : result;
		sent += result;
	} while (message->data->left);
	return sent;
}

static void forget_closed_peer(struct unix_socket *u)
{
	DISCARDED(discarded);
	GUARD(&u->socket.receive_lock);
	GUARD(&unix_lock);
	if (u->peer && u->peer->closed)
		unix_leave_peer_locked(u, &discarded);
}

static long check_sender(struct unix_socket *u, const struct message *message)
{
	GUARD(&unix_lock);
	TRY(unix_name_if_needed_locked(u));
	return check_sender_locked(u, message);
}

long unix_send(struct socket *socket, const struct socket_caller *caller, struct message *message)
{
	struct unix_socket *u = unix_of(socket);
	if ((message->flags & MSG_OOB) &&
	    (socket->type != SOCK_STREAM || message->data->left <= !!message->rights))
		return -EOPNOTSUPP;
	if (socket->type == SOCK_STREAM)
		return send_stream(u, caller, message);
	bool addressed = socket->type == SOCK_DGRAM && message->address;
	UNIX_TARGET(target);
	if (addressed)
		TRY(unix_address_check(message->address));
	if (message->data->left > send_buffer(u) - DATAGRAM_RESERVE)
		return -EMSGSIZE;
	if (addressed) {
		TRY(check_sender(u, message));
		TRY(unix_target_resolve(caller, message->address, &target));
	}
	long result = send_one(u, caller, addressed ? &target : NULL, message, message->data->left);
	if (result == -ECONNREFUSED && !addressed)
		forget_closed_peer(u);
	return result;
}

// Passes over urgent bytes that are not read in line, which never carry files, and then over
// message->peek_offset. What is left of that lies within the message.
static struct unix_message *skip_to_data(struct unix_socket *u, struct message *message)
{
	LIST_FOR_EACH(queued, &u->messages, struct unix_message, node) {
		size_t unread = queued->len - queued->consumed;
		bool is_apart = queued->urgency == UNIX_MARK ||
				(queued->urgency == UNIX_URGENT && !u->socket.options.oob_inline);
		if (!is_apart && (!message->peek_offset || message->peek_offset < unread))
			return queued;
		if (!is_apart)
			message->peek_offset -= unread;
		else if (!(message->flags & MSG_PEEK))
			dequeue_locked(u, queued);
	}
	return NULL;
}

static long take_urgent(struct unix_socket *u, struct message *message)
{
	GUARD(&unix_lock);
	struct unix_message *urgent = u->urgent;
	if (!urgent || u->socket.options.oob_inline)
		return -EINVAL;
	if (!(message->flags & MSG_PEEK)) {
		u->urgent = NULL;
		urgent->urgency = UNIX_MARK;
		urgent->consumed++;
		u->unread_bytes--;
	}
	message->result_flags |= MSG_OOB;
	return urgent->data[0];
}

static long first_message(struct unix_socket *u, struct message *message, struct unix_message **out)
{
	struct socket *socket = &u->socket;
	GUARD(&unix_lock);
	if (socket->type != SOCK_DGRAM && !u->connected)
		return socket->type == SOCK_STREAM ? -EINVAL : -ENOTCONN;
	*out = skip_to_data(u, message);
	if (socket->error && (!*out || socket->type != SOCK_STREAM))
		return socket_take_error_locked(socket); // which a partial read loses, as on Linux
	if (*out)
		return 0;
	// After shutdown, a blocking read of a datagram socket gives 0, but a non-blocking one
	// still gives EAGAIN.
	bool ended = (socket->shutdown & SHUT_RECEIVE) &&
		     (socket->type != SOCK_DGRAM || !(message->flags & MSG_DONTWAIT));
	return ended ? 0 : -EAGAIN;
}

static bool same_sender(const struct sender *a, const struct sender *b)
{
	return a->process.object == b->process.object && a->uid == b->uid && a->gid == b->gid;
}

// Accounts for `len` bytes having been read, and gives the message to go on with, if any.
static struct unix_message *finish_message(struct unix_socket *u, struct message *message,
					   struct unix_message *queued, size_t len)
{
	bool peek = message->flags & MSG_PEEK;
	GUARD(&unix_lock);
	struct unix_message *next = ITEM_OF(queued->node.next, struct unix_message, node);
	if (message->address && queued->from->name.len)
		*message->address = queued->from->name;
	if (!message->sender.process.object) {
		message->sender = queued->sender;
		handle_copy(queued->sender.process);
	}
	if (queued->rights) {
		message->rights = peek ? rights_copy(u->socket.account, queued->rights)
				       : take_rights_locked(queued);
		message->result_flags |= message->rights ? 0 : MSG_CTRUNC;
		message->at_boundary = true;
	}
	if (next && (next->urgency || (options_want_sender(&u->socket.options) &&
				       !same_sender(&next->sender, &queued->sender))))
		message->at_boundary = true;
	if (peek)
		return next;
	queued->consumed += len;
	u->unread_bytes -= len;
	if (queued->consumed == queued->len)
		dequeue_locked(u, queued);
	return next;
}

static long receive_stream(struct unix_socket *u, struct message *message,
			   struct unix_message *queued)
{
	long received = 0;
	do {
		size_t from = queued->consumed + message->peek_offset;
		size_t unread = queued->len - from;
		long got = iobuf_write(message->data, queued->data + from, unread);
		message->peek_offset = 0;
		if (got < 0 || ((size_t)got < unread && message->data->left)) {
			iobuf_rewind(message->data,
				     (size_t)MAX(got, 0L)); // as on Linux, it all stays
			return received ?: -EFAULT;
		}
		received += got;
		queued = finish_message(u, message, queued, (size_t)got);
		// As on Linux, a peek goes on to the next files even when it has no room for data.
	} while (queued && (message->data->left || message->flags & MSG_PEEK) &&
		 !message->at_boundary);
	return received;
}

long unix_receive(struct socket *socket, struct message *message)
{
	struct unix_socket *u = unix_of(socket);
	if (message->flags & MSG_OOB) {
		uint8_t byte = (uint8_t)TRY(socket->type == SOCK_STREAM ? take_urgent(u, message)
									: -EOPNOTSUPP);
		return message_deliver(message, &byte, sizeof byte);
	}
	struct unix_message *queued = NULL;
	TRY(first_message(u, message, &queued));
	message->is_missing = !queued && socket->type != SOCK_STREAM;
	if (!queued)
		return 0;
	if (socket->type == SOCK_STREAM)
		return receive_stream(u, message, queued);
	long result = message_deliver(message, queued->data + message->peek_offset,
				      queued->len - message->peek_offset);
	control_put_timestamp(message, socket, queued->sent_at);
	finish_message(u, message, queued, queued->len);
	return result;
}

uint32_t unix_poll(struct socket *socket)
{
	struct unix_socket *u = unix_of(socket);
	uint32_t ready = u->message_count || u->pending_count ? POLL_READABLE : 0;
	if (u->urgent)
		ready |= POLLPRI;
	if (socket->type != SOCK_DGRAM && !u->connected && !socket->listening)
		ready |= POLLHUP;
	if (u->peer && is_full_for(u->peer, u))
		unix_stall_locked(u);
	else if (is_writable(u))
		ready |= POLL_WRITABLE | POLLWRBAND;
	return ready;
}

long unix_measure(struct socket *socket, unsigned request)
{
	struct unix_socket *u = unix_of(socket);
	if (request == SIOCOUTQ)
		return (long)u->sent_bytes;
	struct unix_message *first = LIST_FIRST_ITEM(&u->messages, struct unix_message, node);
	if (request == SIOCATMARK)
		return first && first->urgency &&
		       (!u->urgent || u->urgent == first || &u->urgent->node == first->node.next);
	if (request != SIOCINQ)
		return -ENOTTY;
	if (socket->listening)
		return -EINVAL;
	if (socket->type != SOCK_DGRAM)
		return (long)u->unread_bytes;
	return first ? (long)first->len : 0;
}
