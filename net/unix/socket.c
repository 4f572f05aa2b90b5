// The life of a Unix socket: making, connecting and closing.
#include "net/core/filter.h"
#include "net/unix/unix.h"

struct mutex unix_lock = MUTEX_INIT(RANK_NET);

// Under unix_lock.
static struct list all, stalled;

static const struct socket_ops unix_ops;

const struct list *unix_sockets_locked(void)
{
	return &all;
}

static struct unix_socket *allocate_locked(struct net_ns *ns, struct account *account, int type)
{
	struct unix_socket *u = mem_alloc_object(account, USE_SOCKETS, sizeof *u);
	if (!u)
		return NULL;
	socket_init(&u->socket, &unix_ops, (struct socket_kind){ AF_UNIX, type, 0 }, account,
		    &unix_lock);
	u->socket.ns = ns;
	u->users = 1;
	list_append(&all, &u->all_node);
	return u;
}

long unix_new(struct net_ns *ns, const struct socket_caller *caller, struct socket_kind kind,
	      struct socket **out)
{
	if (kind.protocol && kind.protocol != PF_UNIX)
		return -EPROTONOSUPPORT;
	int type = kind.type == SOCK_RAW ? SOCK_DGRAM : kind.type;
	if (type != SOCK_STREAM && type != SOCK_DGRAM && type != SOCK_SEQPACKET)
		return -ESOCKTNOSUPPORT;
	GUARD(&unix_lock);
	struct unix_socket *u = allocate_locked(ns, caller->account, type);
	if (!u)
		return -ENOMEM;
	net_ns_get(ns);
	u->domain = caller->cred ? domain_get(caller->cred->domain) : NULL;
	*out = &u->socket;
	return 0;
}

struct unix_socket *unix_hold_locked(struct unix_socket *u)
{
	u->users++;
	return u;
}

void unix_drop_locked(struct unix_socket *u)
{
	if (--u->users)
		return;
	if (u->socket.peer_cred)
		cred_put(u->socket.peer_cred);
	handle_drop(&u->socket.peer_process);
	socket_set_filter(&u->socket, NULL);
	domain_put(u->domain);
	mem_free(u);
}

void unix_stall_locked(struct unix_socket *u)
{
	if (!u->stalled_node.linked)
		list_append(&stalled, &u->stalled_node);
}

void unix_wake_stalled_locked(void)
{
	LIST_FOR_EACH(u, &stalled, struct unix_socket, stalled_node) {
		list_remove(&stalled, &u->stalled_node);
		waitq_wake(&u->socket.events, POLL_WRITABLE);
	}
}

static void set_peer_identity(struct socket *socket, struct cred *cred, struct handle process)
{
	if (socket->peer_cred)
		cred_put(socket->peer_cred);
	handle_drop(&socket->peer_process);
	socket->peer_cred = cred_get(cred);
	socket->peer_process = handle_copy(process);
}

static void join_locked(struct unix_socket *a, struct unix_socket *b)
{
	a->peer = unix_hold_locked(b);
	b->peer = unix_hold_locked(a);
	a->connected = b->connected = true;
}

void unix_pair(struct socket *first, struct socket *second, const struct socket_caller *caller)
{
	GUARD(&unix_lock);
	join_locked(unix_of(first), unix_of(second));
	set_peer_identity(first, caller->cred, caller->process);
	set_peer_identity(second, caller->cred, caller->process);
}

static void close_locked(struct unix_socket *u, bool never_accepted, struct list *discarded)
{
	u->closed = true;
	u->socket.shutdown = SHUT_BOTH;
	struct unix_socket *peer = MOVE(u->peer);
	if (peer && u->socket.type != SOCK_DGRAM) {
		peer->socket.shutdown = SHUT_BOTH;
		if (u->unread_bytes || u->message_count > 1 || never_accepted)
			peer->socket.error = ECONNRESET;
		waitq_wake(&peer->socket.events, WAIT_ANY_EVENT);
	}
	unix_purge_locked(u, discarded);
	if (peer)
		unix_drop_locked(peer);
	unix_unbind_locked(u);
	list_remove(&all, &u->all_node);
	list_remove(&stalled, &u->stalled_node);
	if (u->pending_count)
		unix_wake_stalled_locked();
	if (u->is_relayed)
		waitq_wake(&u->socket.events, POLLHUP);
}

static void unix_release(struct socket *socket)
{
	struct unix_socket *u = unix_of(socket);
	CLEANUP(handle_drop) struct handle node = { 0 };
	DISCARDED(discarded);
	GUARD(&unix_lock);
	close_locked(u, false, &discarded);
	LIST_FOR_EACH(connection, &u->pending, struct unix_socket, pending_node) {
		list_remove(&u->pending, &connection->pending_node);
		close_locked(connection, true, &discarded);
		unix_drop_locked(connection);
	}
	SWAP(node, u->node);
	unix_drop_locked(u);
	unix_collect_cycles_locked(&discarded);
}

static long unix_listen(struct socket *socket, const struct socket_caller *caller, int backlog)
{
	struct unix_socket *u = unix_of(socket);
	if (socket->type == SOCK_DGRAM)
		return -EOPNOTSUPP;
	GUARD(&unix_lock);
	if (!u->name.len || u->connected)
		return -EINVAL;
	if (backlog > u->backlog)
		unix_wake_stalled_locked();
	u->backlog = backlog;
	socket->listening = true;
	// As on Linux, a listener's own credentials stand as its peer's, and a client copies them
	// at connect.
	set_peer_identity(socket, caller->cred, caller->process);
	return 0;
}

static long connect_stream_locked(struct unix_socket *u, const struct socket_caller *caller,
				  struct unix_socket *listener)
{
	if (!listener->socket.listening || (listener->socket.shutdown & SHUT_RECEIVE))
		return -ECONNREFUSED;
	// The relay has waited for room already, and its client cannot be told to try again.
	if (!u->is_relayed && listener->pending_count > listener->backlog) {
		unix_stall_locked(u);
		return -EAGAIN;
	}
	if (u->connected)
		return -EISCONN;
	if (u->socket.listening)
		return -EINVAL;
	struct unix_socket *server =
		allocate_locked(listener->socket.ns, listener->socket.account, u->socket.type);
	if (!server)
		return -ENOMEM;
	server->name = listener->name;
	server->socket.options.pass_credentials = listener->socket.options.pass_credentials;
	server->socket.options.pass_pidfd = listener->socket.options.pass_pidfd;
	server->socket.options.pass_rights = listener->socket.options.pass_rights;
	join_locked(u, server);
	set_peer_identity(&server->socket, caller->cred, caller->process);
	set_peer_identity(&u->socket, listener->socket.peer_cred, listener->socket.peer_process);
	list_append(&listener->pending, &server->pending_node);
	listener->pending_count++;
	waitq_wake(&listener->socket.events, POLL_READABLE);
	return 0;
}

long unix_join(struct unix_socket *u, struct unix_socket *stand_in,
	       const struct socket_caller *outsider)
{
	GUARD(&unix_lock);
	if (u->connected || u->socket.listening)
		return u->connected ? -EISCONN : -EINVAL;
	join_locked(u, stand_in);
	set_peer_identity(&u->socket, outsider->cred, outsider->process);
	return 0;
}

long unix_connect_to(struct unix_socket *stand_in, const struct socket_caller *outsider,
		     struct unix_socket *listener)
{
	GUARD(&unix_lock);
	return connect_stream_locked(stand_in, outsider, listener);
}

static long connect_datagram_locked(struct unix_socket *u, struct unix_socket *peer,
				    struct list *discarded)
{
	if (peer->peer && peer->peer != u)
		return -EPERM;
	if (u->peer == peer)
		return 0;
	unix_leave_peer_locked(u, discarded);
	u->peer = unix_hold_locked(peer);
	u->connected = true;
	return 0;
}

static long unix_connect(struct socket *socket, const struct socket_caller *caller,
			 const struct socket_address *address)
{
	struct unix_socket *u = unix_of(socket);
	bool datagram = socket->type == SOCK_DGRAM;
	bool leaving =
		datagram && address->len >= sizeof address->family && address->family == AF_UNSPEC;
	UNIX_TARGET(target);
	long resolved = leaving ? 0 : unix_target_resolve(caller, address, &target);
	if (resolved == -EINVAL)
		return resolved;
	DISCARDED(discarded);
	GUARD(&socket->receive_lock);
	GUARD(&unix_lock);
	if (leaving) {
		unix_leave_peer_locked(u, &discarded);
		return 0;
	}
	TRY(unix_name_if_needed_locked(u)); // even if the path leads nowhere
	TRY(resolved);
	struct unix_socket *found;
	TRY(unix_find_locked(u, &target, &found));
	return datagram ? connect_datagram_locked(u, found, &discarded)
			: connect_stream_locked(u, caller, found);
}

static struct socket_address name_of(const struct unix_socket *u)
{
	if (u->name.len)
		return u->name;
	return (struct socket_address){ .len = sizeof(sa_family_t), .family = AF_UNIX };
}

static long unix_accept(struct socket *socket, struct socket_address *peer, struct socket **out)
{
	struct unix_socket *u = unix_of(socket);
	if (socket->type == SOCK_DGRAM)
		return -EOPNOTSUPP;
	GUARD(&unix_lock);
	if (!socket->listening)
		return -EINVAL;
	struct unix_socket *server = LIST_FIRST_ITEM(&u->pending, struct unix_socket, pending_node);
	if (!server)
		return socket->shutdown & SHUT_RECEIVE ? -ESHUTDOWN : -EAGAIN;
	list_remove(&u->pending, &server->pending_node);
	if (u->pending_count-- > u->backlog)
		unix_wake_stalled_locked();
	net_ns_get(server->socket.ns);
	*peer = name_of(server->peer);
	*out = &server->socket;
	return 0;
}

static long unix_name(struct socket *socket, bool of_peer, struct socket_address *out)
{
	GUARD(&unix_lock);
	const struct unix_socket *u = of_peer ? unix_of(socket)->peer : unix_of(socket);
	if (!u)
		return -ENOTCONN;
	*out = name_of(u);
	return 0;
}

static long unix_shutdown(struct socket *socket, int directions)
{
	GUARD(&unix_lock);
	socket->shutdown |= directions;
	waitq_wake(&socket->events, WAIT_ANY_EVENT);
	struct unix_socket *peer = unix_of(socket)->peer;
	if (peer && socket->type != SOCK_DGRAM) {
		peer->socket.shutdown |= (directions & SHUT_RECEIVE ? SHUT_SEND : 0) |
					 (directions & SHUT_SEND ? SHUT_RECEIVE : 0);
		waitq_wake(&peer->socket.events, WAIT_ANY_EVENT);
	}
	unix_wake_stalled_locked();
	return 0;
}

static void unix_option_changed(struct socket *socket, int name)
{
	if (name == SO_SNDBUF || name == SO_SNDBUFFORCE)
		waitq_wake(&socket->events, POLL_WRITABLE);
}

static const struct socket_ops unix_ops = {
	.release = unix_release,
	.bind = unix_bind,
	.connect = unix_connect,
	.listen = unix_listen,
	.accept = unix_accept,
	.name = unix_name,
	.send = unix_send,
	.receive = unix_receive,
	.shutdown = unix_shutdown,
	.poll = unix_poll,
	.measure = unix_measure,
	.option_changed = unix_option_changed,
};
