#include "net/core/socket.h"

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
		.options = { .send_buffer = SOCKET_BUFFER_DEFAULT,
			     .receive_buffer = SOCKET_BUFFER_DEFAULT,
			     .receive_low_water = 1,
			     .incoming_cpu = -1,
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
	return socket->ops->send(socket, caller, message);
}

long socket_receive(struct socket *socket, struct message *message)
{
	GUARD(&socket->receive_lock);
	return socket->ops->receive(socket, message);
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
	if (socket->error)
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

long socket_take_error_locked(struct socket *socket)
{
	long error = -socket->error;
	socket->error = 0;
	return error;
}
