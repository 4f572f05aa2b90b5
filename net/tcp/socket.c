// TCP as its owner sees it.
//
// Locking: guest memory is copied with the namespace unlocked, under send_lock or receive_lock.
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "net/tcp/tcp.h"

enum { SEND_STEP = 2 * 65160, RECEIVE_SLICES = 16 }; // the step is two bursts over Ethernet

enum { ABI_TCP_CM_INQ = 36 };

static void tcp_release(struct socket *socket)
{
	NET_GUARD(socket->ns);
	tcp_disown(tcp_of(socket));
}

static long tcp_bind(struct socket *socket, const struct socket_caller *caller,
		     const struct socket_address *address)
{
	NET_GUARD(socket->ns);
	return inet_bind_locked(inet_of(socket), caller->cred, address);
}

static long outcome_of_connect(struct tcp_socket *tcp)
{
	if (tcp_is_opening(tcp))
		return -EALREADY;
	// If the connection was made and has since been reset, connect succeeds and the next read
	// reports it.
	if (tcp->state == TCP_CLOSED && !tcp->was_established) {
		long error = socket_take_error_locked(&tcp->inet.socket);
		tcp_disconnect(tcp);
		return error ? error : -ECONNABORTED;
	}
	tcp->connecting = false;
	tcp->has_connected = true;
	return 0;
}

static long tcp_connect_to(struct socket *socket, const struct socket_caller *caller,
			   const struct socket_address *address)
{
	struct tcp_socket *tcp = tcp_of(socket);
	if (address->len < sizeof address->family)
		return -EINVAL;
	GUARD(&socket->receive_lock);
	NET_GUARD(socket->ns);
	if (address->family == AF_UNSPEC) {
		tcp_disconnect(tcp);
		return 0;
	}
	if (tcp->abandoned)
		return -EINVAL;
	if (tcp->connecting)
		return outcome_of_connect(tcp);
	if (tcp->has_connected || tcp->state != TCP_CLOSED)
		return -EISCONN;
	struct endpoint to;
	int device = socket->options.device;
	TRY(inet_parse_destination(&tcp->inet, address, &to, &device));
	TRY(tcp_connect(tcp, to, device));
	socket->error = 0;
	tcp->connecting = true;
	return -EINPROGRESS;
}

static long tcp_listen(struct socket *socket, const struct socket_caller *caller, int backlog)
{
	struct tcp_socket *tcp = tcp_of(socket);
	NET_GUARD(socket->ns);
	if (tcp->connecting || tcp->has_connected)
		return -EINVAL;
	if (tcp->state != TCP_LISTEN)
		TRY(port_listen(&tcp->inet, true));
	tcp->backlog = backlog;
	tcp->state = TCP_LISTEN;
	socket->shutdown = 0;
	return 0;
}

static long tcp_accept(struct socket *socket, struct socket_address *peer, struct socket **out)
{
	struct tcp_socket *listener = tcp_of(socket);
	GUARD(socket->lock);
	if (listener->state != TCP_LISTEN)
		return -EINVAL;
	struct tcp_socket *child = LIST_FIRST_ITEM(&listener->ready, struct tcp_socket, child_node);
	if (!child)
		return -EAGAIN;
	tcp_child_leave(child);
	child->owned = true;
	net_ns_get(socket->ns);
	*out = &child->inet.socket;
	*peer = inet_show(socket->family, child->inet.remote, (*out)->options.device);
	return 0;
}

static long tcp_shutdown(struct socket *socket, int directions)
{
	struct tcp_socket *tcp = tcp_of(socket);
	GUARD(&socket->receive_lock);
	NET_GUARD(socket->ns);
	if (tcp->state == TCP_LISTEN || tcp->state == TCP_SYN_SENT) {
		if (tcp->state == TCP_SYN_SENT || (directions & SHUT_RECEIVE))
			tcp_disconnect(tcp);
		return 0;
	}
	bool closed = tcp_is_closed(tcp);
	if (tcp->connecting && !tcp_is_opening(tcp)) {
		tcp->connecting = false;
		tcp->has_connected = true;
		tcp->abandoned = closed;
	}
	socket->shutdown |= directions;
	if (directions & SHUT_SEND)
		tcp_send_fin(tcp);
	tcp_wake(tcp, WAIT_ANY_EVENT);
	return closed ? -ENOTCONN : 0;
}

// Gives how much may be queued now.
static long check_sendable(struct tcp_socket *tcp, const struct message *message)
{
	struct socket *socket = &tcp->inet.socket;
	if (socket->error)
		return message->continued ? -EPIPE : socket_take_error_locked(socket);
	if (tcp_is_opening(tcp))
		return -EAGAIN;
	if (!tcp_is_connected(tcp) || (socket->shutdown & SHUT_SEND))
		return -EPIPE;
	size_t room = tcp_buffer_room(tcp);
	tcp->tx.wants_room |= !room;
	return room || !message->data->left ? (long)room : -EAGAIN;
}

// Whole segments, where that is possible.
static long plan_step(struct tcp_socket *tcp, const struct message *message, size_t allowed)
{
	GUARD(tcp->inet.socket.lock);
	size_t room = MIN((size_t)TRY(check_sendable(tcp, message)), allowed);
	size_t mss = tcp->tx.mss;
	size_t most = MAX(MIN(room, (size_t)SEND_STEP + mss / 2) / mss, (size_t)1) * mss;
	most = MIN(most, tcp_memory_to_send(tcp));
	return most || !message->data->left ? (long)MIN(most, message->data->left) : tcp_stall(tcp);
}

static long queue_step(struct tcp_socket *tcp, const struct message *message, struct slice data)
{
	NET_GUARD(tcp_ns(tcp));
	long sendable = check_sendable(tcp, message);
	TRY(sendable == -EAGAIN && !tcp_is_opening(tcp) ? 0 : sendable);
	struct tcp_sender *tx = &tcp->tx;
	TRY(byte_queue_append(&tx->unsent, tcp->inet.socket.account, data));
	tx->more_follows = message->flags & MSG_MORE;
	if ((message->flags & MSG_OOB) && data.len && !message->data->left)
		tx->urgent_end = tx->next + tx->unsent.len;
	tcp_output(tcp);
	return 0;
}

static long send_step(struct tcp_socket *tcp, struct message *message, size_t allowed)
{
	size_t len = (size_t)TRY(plan_step(tcp, message, allowed));
	OWNED_SLICE(data);
	TRY(slice_new(tcp->inet.socket.account, len, &data));
	data.len = (size_t)TRY(iobuf_read(message->data, data.data, len));
	long queued = queue_step(tcp, message, data);
	if (queued < 0)
		iobuf_rewind(message->data, data.len);
	return queued < 0 ? queued : (long)data.len;
}

static long tcp_send(struct socket *socket, const struct socket_caller *caller,
		     struct message *message)
{
	if (message->flags & MSG_FASTOPEN) {
		message->flags &= ~MSG_FASTOPEN; // for when it has waited
		long opened = message->address ? tcp_connect_to(socket, caller, message->address)
					       : -EINVAL;
		if (opened != -EINPROGRESS || (message->flags & MSG_DONTWAIT))
			return opened ?: -EISCONN;
	}
	GUARD(&socket->send_lock);
	long sent = 0, most = READ_ONCE(socket->options.send_buffer);
	do {
		long result = send_step(tcp_of(socket), message, (size_t)(most - sent));
		if (result == -ENOBUFS) {
			GUARD(socket->lock);
			result = tcp_stall(tcp_of(socket));
		}
		if (result < 0)
			return sent ? sent : result;
		sent += result;
		message->continued = true;
	} while (message->data->left && sent < most);
	// On Linux no ACK makes room until the call ends. A short write is then followed by a wake.
	if (message->data->left) {
		GUARD(socket->lock);
		struct tcp_socket *tcp = tcp_of(socket);
		message->at_boundary = true;
		if (!(tcp->tx.wants_room = !tcp_is_writable(tcp)))
			tcp_wake(tcp, POLL_WRITABLE);
	}
	return sent;
}

static long take_urgent(struct tcp_socket *tcp, struct message *message)
{
	struct tcp_receiver *rx = &tcp->rx;
	GUARD(tcp->inet.socket.lock);
	if (tcp->state == TCP_LISTEN)
		return -ENOTCONN;
	if (tcp->inet.socket.options.oob_inline || rx->urgent == URGENT_NONE ||
	    rx->urgent == URGENT_READ)
		return -EINVAL;
	if (rx->urgent == URGENT_COMING)
		return -EAGAIN;
	if (!(message->flags & MSG_PEEK))
		rx->urgent = URGENT_READ;
	message->result_flags |= MSG_OOB;
	return rx->urgent_byte;
}

// What a read may take from the queue. It stops at the urgent mark, and skips the urgent byte.
struct readable {
	size_t offset, len;
};

static struct readable readable_of(const struct tcp_socket *tcp)
{
	const struct tcp_receiver *rx = &tcp->rx;
	size_t mark = rx->urgent == URGENT_NONE ? SIZE_MAX : rx->urgent_seq - rx->read;
	size_t skipped = !mark && rx->queue.len && !tcp->inet.socket.options.oob_inline;
	return (struct readable){ skipped, MIN(rx->queue.len - skipped, mark ? mark : SIZE_MAX) };
}

static long explain_emptiness(struct tcp_socket *tcp, const struct message *message)
{
	struct socket *socket = &tcp->inet.socket;
	if (tcp->rx.fin_seen)
		return 0;
	if (socket->error)
		return message->continued ? 0 : socket_take_error_locked(socket);
	if (socket->shutdown & SHUT_RECEIVE)
		return 0;
	return tcp->state == TCP_CLOSED || tcp->state == TCP_LISTEN ? -ENOTCONN : -EAGAIN;
}

// Lends slices from `from` on. They last, since only the holder of receive_lock takes from the
// queue. Gives how many.
static long lend(struct tcp_socket *tcp, struct message *message, size_t *from, struct slice *out)
{
	GUARD(tcp->inet.socket.lock);
	struct readable readable = readable_of(tcp);
	if (readable.len <= message->peek_offset)
		return explain_emptiness(tcp, message);
	message->at_boundary = readable.offset + readable.len < tcp->rx.queue.len;
	*from = MAX(*from, readable.offset);
	size_t len = readable.offset + readable.len - MIN(*from, readable.offset + readable.len);
	return (long)byte_queue_peek(&tcp->rx.queue, *from, MIN(len, message->data->left), out,
				     RECEIVE_SLICES);
}

static long tcp_read(struct socket *socket, struct message *message)
{
	struct tcp_socket *tcp = tcp_of(socket);
	if (message->flags & MSG_ERRQUEUE)
		return -EAGAIN;
	if (message->flags & MSG_OOB) {
		uint8_t byte = (uint8_t)TRY(take_urgent(tcp, message));
		return message_deliver(message, &byte, sizeof byte);
	}
	size_t position = message->peek_offset;
	long received = 0, count = RECEIVE_SLICES, got = 0;
	while (count == RECEIVE_SLICES && got >= 0) {
		struct slice slices[RECEIVE_SLICES];
		count = TRY(lend(tcp, message, &position, slices));
		for (long i = 0; i < count && got >= 0; i++) {
			got = message->flags & MSG_TRUNC
				      ? (long)iobuf_skip(message->data, slices[i].len)
				      : iobuf_write(message->data, slices[i].data, slices[i].len);
			if ((size_t)got != slices[i].len) { // as on Linux, all of that piece stays
				iobuf_rewind(message->data, (size_t)MAX(got, 0L));
				got = -EFAULT;
			}
			received += MAX(got, 0L);
			position += (size_t)MAX(got, 0L);
		}
	}
	if (received && !(message->flags & MSG_PEEK)) {
		NET_GUARD(socket->ns);
		tcp_consume(tcp, position);
	}
	if (received && READ_ONCE(tcp->options.tells_unread)) {
		GUARD(socket->lock);
		message->control_out.len = 0; // that of an earlier part
		control_put_int(message, IPPROTO_TCP, ABI_TCP_CM_INQ,
				(int)MAX(tcp->rx.queue.len, (size_t)tcp->rx.fin_seen));
	}
	return received ? received : got;
}

// The drop may be late, so the data must be too little to close the window.
static long tcp_peek(struct socket *socket, struct iobuf *buf, bool *ends)
{
	struct tcp_socket *tcp = tcp_of(socket);
	struct slice slices[RECEIVE_SLICES];
	GUARD(socket->lock);
	size_t len = tcp->rx.queue.len;
	if (!tcp_is_connected(tcp) || socket->error || tcp->rx.urgent != URGENT_NONE ||
	    socket->options.receive_low_water > 1 || socket->options.peek_offset >= 0 ||
	    socket->options.zero_copy || tcp->options.tells_unread ||
	    len > MIN(buf->left, (size_t)socket->options.receive_buffer / 8))
		return -EAGAIN;
	*ends = tcp->rx.fin_seen || socket->shutdown & SHUT_RECEIVE;
	size_t count = len ? byte_queue_peek(&tcp->rx.queue, 0, len, slices, RECEIVE_SLICES) : 0;
	for (size_t i = 0; i < count; i++)
		TRY(iobuf_write(buf, slices[i].data, slices[i].len));
	return buf->done == len ? (long)len : -EAGAIN;
}

static void tcp_drop_read(struct socket *socket, size_t len)
{
	NET_GUARD(socket->ns);
	tcp_consume(tcp_of(socket), MIN(len, tcp_of(socket)->rx.queue.len));
}

static uint32_t tcp_poll(struct socket *socket)
{
	struct tcp_socket *tcp = tcp_of(socket);
	if (tcp->state == TCP_LISTEN)
		return tcp->ready_count ? POLL_READABLE : 0;
	if (tcp_is_opening(tcp))
		return 0;
	uint32_t ready = tcp_is_closed(tcp) ? POLLHUP : 0;
	size_t low_water =
		(size_t)MIN(socket->options.receive_low_water, socket->options.receive_buffer / 4);
	if (tcp->rx.queue.len - readable_of(tcp).offset >= low_water)
		ready |= POLL_READABLE;
	if (tcp->rx.urgent == URGENT_HERE)
		ready |= POLLPRI;
	if ((socket->shutdown & SHUT_SEND) || tcp_is_writable(tcp))
		ready |= POLL_WRITABLE;
	else
		tcp->tx.wants_room = true;
	return ready;
}

static long tcp_measure(struct socket *socket, unsigned request)
{
	const struct tcp_socket *tcp = tcp_of(socket);
	bool at_mark = tcp->rx.urgent != URGENT_NONE && tcp->rx.urgent_seq == tcp->rx.read;
	if (request == SIOCATMARK)
		return at_mark;
	if (tcp->state == TCP_LISTEN)
		return -EINVAL;
	if (request == SIOCINQ)
		return (long)(socket->options.oob_inline ? tcp->rx.queue.len
			      : at_mark			 ? 0
							 : readable_of(tcp).len);
	size_t in_flight = request == SIOCOUTQ ? tcp->tx.next - tcp->tx.unacked : 0;
	return tcp_is_connected(tcp) ? (long)(tcp->tx.unsent.len + in_flight) : 0;
}

static void tcp_option_changed(struct socket *socket, int name)
{
	NET_GUARD(socket->ns);
	struct socket_options *options = &socket->options;
	int most = options->receive_buffer_is_set
			   ? options->receive_buffer
			   : socket->ns->settings.receive_buffers[BUFFER_TUNED_MAX];
	WRITE_ONCE(options->receive_low_water, MIN(options->receive_low_water, most / 2));
	if (name == SO_PEEK_OFF || name == SO_ZEROCOPY) // a stub may have been lent its data
		waitq_wake(&socket->events, POLL_READABLE);
	if (options->keep_alive != net_timer_is_set(&tcp_of(socket)->idle_timer))
		tcp_arm_idle(tcp_of(socket));
	tcp_output(tcp_of(socket));
}

const struct socket_ops tcp_ops = {
	.release = tcp_release,
	.bind = tcp_bind,
	.connect = tcp_connect_to,
	.listen = tcp_listen,
	.accept = tcp_accept,
	.name = inet_name,
	.send = tcp_send,
	.receive = tcp_read,
	.peek = tcp_peek,
	.drop = tcp_drop_read,
	.shutdown = tcp_shutdown,
	.poll = tcp_poll,
	.measure = tcp_measure,
	.set_option = tcp_set_option,
	.get_option = tcp_get_option,
	.option_changed = tcp_option_changed,
};
