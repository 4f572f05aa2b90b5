#include "net/core/socket.h"

// It needs struct timespec.
#include <linux/errqueue.h>

struct handle handle_copy(struct handle handle)
{
	if (handle.object)
		handle.ops->get(handle.object);
	return handle;
}

void handle_drop(struct handle *handle)
{
	if (handle->object)
		handle->ops->put(MOVE(handle->object));
}

void socket_init(struct socket *socket, const struct socket_ops *ops, struct socket_kind kind,
		 struct account *account, struct mutex *lock)
{
	*socket = (struct socket){
		.ops = ops,
		.account = account,
		.family = kind.family,
		.type = kind.type,
		.protocol = kind.protocol,
		.events = WAITQ_INIT,
		.receive_lock = MUTEX_INIT(RANK_NET),
		.send_lock = MUTEX_INIT(RANK_NET),
		.lock = lock,
		.stamp = -1,
		.options = { .send_buffer = SOCKET_BUFFER_DEFAULT,
			     .receive_buffer = SOCKET_BUFFER_DEFAULT,
			     .receive_low_water = 1,
			     .incoming_cpu = -1,
			     .pass_rights = 1,
			     .peek_offset = -1,
			     .send_timeout = NEVER,
			     .receive_timeout = NEVER },
	};
}

long socket_bind(struct socket *socket, const struct socket_caller *caller,
		 const struct socket_address *address)
{
	return socket->ops->bind(socket, caller, address);
}

long socket_connect(struct socket *socket, const struct socket_caller *caller,
		    const struct socket_address *address)
{
	return socket->ops->connect(socket, caller, address);
}

long socket_listen(struct socket *socket, const struct socket_caller *caller, int backlog)
{
	if (!socket->ops->listen)
		return -EOPNOTSUPP;
	unsigned most = (unsigned)READ_ONCE(socket->ns->settings.backlog_max);
	return socket->ops->listen(socket, caller, (int)MIN((unsigned)backlog, most));
}

long socket_accept(struct socket *socket, struct socket_address *peer, struct socket **out)
{
	return socket->ops->accept ? socket->ops->accept(socket, peer, out) : -EOPNOTSUPP;
}

long socket_name(struct socket *socket, bool of_peer, struct socket_address *out)
{
	return socket->ops->name(socket, of_peer, out);
}

long socket_send(struct socket *socket, const struct socket_caller *caller, struct message *message)
{
	bool is_told = (message->flags & MSG_ZEROCOPY) && !message->continued &&
		       READ_ONCE(socket->options.zero_copy);
	long sent = socket->ops->send(socket, caller, message);
	if (is_told && sent > 0) {
		GUARD(socket->lock);
		socket->copied_sends++;
		waitq_wake(&socket->events, POLLERR);
	}
	return sent;
}

// As on Linux's loopback, the data was copied after all, and is free again at once.
static bool tell_copies(struct socket *socket, struct message *message)
{
	GUARD(socket->lock);
	if (socket->copies_told == socket->copied_sends)
		return false;
	struct {
		struct sock_extended_err error;
		struct sockaddr_in6 offender;
	} notice = { { .ee_origin = SO_EE_ORIGIN_ZEROCOPY,
		       .ee_code = SO_EE_CODE_ZEROCOPY_COPIED,
		       .ee_info = socket->copies_told,
		       .ee_data = socket->copied_sends - 1 } };
	bool v4 = socket->family == AF_INET;
	control_put(message, v4 ? SOL_IP : SOL_IPV6, v4 ? IP_RECVERR : IPV6_RECVERR, &notice,
		    v4 ? sizeof notice.error + sizeof(struct sockaddr_in) : sizeof notice);
	message->result_flags |= MSG_ERRQUEUE;
	socket->copies_told = socket->copied_sends;
	return true;
}

// SO_PEEK_OFF: a peek moves the offset on, and a read moves it back.
static long receive_at_offset(struct socket *socket, struct message *message, int offset)
{
	bool peeks = message->flags & MSG_PEEK;
	size_t before = message->data->done;
	message->peek_offset = peeks ? (size_t)offset : 0;
	long result = TRY(socket->ops->receive(socket, message));
	int64_t moved = (int64_t)(message->data->done - before);
	moved = peeks ? moved : -MAX(moved, (int64_t)message->datagram_len);
	GUARD(socket->lock);
	socket->options.peek_offset = (int)MIN(MAX(offset + moved, 0), INT32_MAX);
	return result;
}

long socket_receive(struct socket *socket, struct message *message)
{
	GUARD(&socket->receive_lock);
	if ((message->flags & MSG_ERRQUEUE) && tell_copies(socket, message))
		return 0;
	int offset = READ_ONCE(socket->options.peek_offset);
	return offset < 0 || (message->flags & (MSG_ERRQUEUE | MSG_OOB))
		       ? socket->ops->receive(socket, message)
		       : receive_at_offset(socket, message, offset);
}

long socket_shutdown(struct socket *socket, int how)
{
	if (!socket->ops->shutdown)
		return -EOPNOTSUPP;
	if (how < SHUT_RD || how > SHUT_RDWR)
		return -EINVAL;
	return socket->ops->shutdown(socket, how + 1);
}

void socket_set_owner(struct socket *socket, const struct cred *cred)
{
	GUARD(socket->lock);
	socket->owner = cred->fsuid;
	socket->group = cred->fsgid;
}

uint32_t socket_poll(struct socket *socket)
{
	GUARD(socket->lock);
	uint32_t ready = socket->ops->poll(socket);
	if (socket->pressure.stalled && !socket->error && !(socket->shutdown & SHUT_SEND))
		ready &= ~(POLL_WRITABLE | POLLWRBAND);
	if (socket->error || socket->copies_told != socket->copied_sends)
		ready |= POLLERR;
	if (socket->shutdown == SHUT_BOTH)
		ready |= POLLHUP;
	if (socket->shutdown & SHUT_RECEIVE)
		ready |= POLLRDHUP | POLL_READABLE;
	return ready;
}

long socket_measure(struct socket *socket, unsigned request)
{
	GUARD(socket->lock);
	return socket->ops->measure ? socket->ops->measure(socket, request) : -ENOTTY;
}

long socket_last_stamp(struct socket *socket, int64_t *out)
{
	if (socket->family == AF_UNIX || socket->family == AF_NETLINK)
		return -ENOTTY;
	GUARD(socket->lock);
	socket->notes_stamps = true;
	*out = atomic_load(&socket->stamp) ?: clock_read(CLOCK_REALTIME);
	socket->stamp = *out;
	return *out < 0 ? -ENOENT : 0;
}

long socket_take_error_locked(struct socket *socket)
{
	long error = -socket->error;
	socket->error = 0;
	return error;
}
