// The syscalls that make, name, connect and configure sockets.
#include <linux/if_packet.h>
#include <linux/netlink.h>

#include "fs/vfs/landlock.h"
#include "net/core/filter.h"
#include "net/core/options.h"
#include "sentry/poll/pidfd.h"
#include "sentry/socket/socket.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

enum { TYPE_MASK = 0xf, CREATION_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC, OPTION_SIZE_MAX = 512 };

// A descriptor number that is given back unless it is committed.
struct reservation {
	struct fdtable *table;
	int fd;
};

static void reservation_cancel(struct reservation *reservation)
{
	if (reservation->table)
		fd_commit(reservation->table, reservation->fd, NULL, false);
}

static long reservation_commit(struct reservation *reservation, struct file *file, unsigned flags)
{
	fd_commit(MOVE(reservation->table), reservation->fd, file, flags & SOCK_CLOEXEC);
	return reservation->fd;
}

static long reserve(struct task *t, struct reservation *out)
{
	out->fd = (int)TRY(fd_reserve(t, 0));
	out->table = t->fds;
	return 0;
}

#define RESERVATION(name) CLEANUP(reservation_cancel) struct reservation name = { NULL, -1 }

long sys_socket(struct task *t, int family, unsigned type, int protocol)
{
	if (type & ~(unsigned)(TYPE_MASK | CREATION_FLAGS))
		return -EINVAL;
	struct socket_caller caller = socket_caller_of(t);
	if (family == AF_NETLINK && protocol == NETLINK_SOCK_DIAG)
		host_listeners_refresh(t->ns->net);
	struct socket *socket;
	TRY(socket_new(t->ns->net, &caller,
		       (struct socket_kind){ family, (int)(type & TYPE_MASK), protocol }, &socket));
	OWNED(file) file = NULL;
	TRY(socket_file_new(t, socket, (int)type, &file));
	return fd_install(t, file, type & SOCK_CLOEXEC);
}

long sys_socketpair(struct task *t, int family, unsigned type, int protocol, gaddr fds)
{
	if (type & ~(unsigned)(TYPE_MASK | CREATION_FLAGS))
		return -EINVAL;
	RESERVATION(first_fd);
	RESERVATION(second_fd);
	TRY(reserve(t, &first_fd));
	TRY(reserve(t, &second_fd));
	int numbers[2] = { first_fd.fd, second_fd.fd };
	TRY(copy_out(t, fds, numbers, sizeof numbers));
	struct socket_caller caller = socket_caller_of(t);
	struct socket *pair[2];
	TRY(socket_new_pair(t->ns->net, &caller,
			    (struct socket_kind){ family, (int)(type & TYPE_MASK), protocol },
			    pair));
	OWNED(socket) other = pair[1];
	OWNED(file) first = NULL;
	OWNED(file) second = NULL;
	TRY(socket_file_new(t, pair[0], (int)type, &first));
	TRY(socket_file_new(t, MOVE(other), (int)type, &second));
	reservation_commit(&first_fd, first, type);
	reservation_commit(&second_fd, second, type);
	return 0;
}

// Landlock's rules on ports. An address that the socket will refuse is left to it.
static long check_port(struct task *t, const struct socket *socket,
		       const struct socket_address *address, unsigned access)
{
	bool is_inet = socket->family == AF_INET || socket->family == AF_INET6;
	if (likely(!t->cred->domain) || !is_inet || socket->type != SOCK_STREAM ||
	    address->len < sizeof(struct sockaddr_in) ||
	    (address->family == AF_UNSPEC && access == ACCESS_CONNECT_TCP))
		return 0;
	in_port_t port;
	memcpy(&port, address->bytes + offsetof(struct sockaddr_in, sin_port), sizeof port);
	return landlock_check_port(t->cred, ntohs(port), access);
}

long sys_bind(struct task *t, int fd, gaddr guest_address, int len)
{
	OWNED(file) file = NULL;
	TRY(socket_file_get(t, fd, &file));
	struct socket_address address;
	TRY(socket_address_fetch(t, guest_address, len, &address));
	TRY(check_port(t, socket_of(file), &address, ACCESS_BIND_TCP));
	struct socket_caller caller = socket_caller_of(t);
	caller.node_mode = READ_ONCE(file->inode->attr.mode) & ALLPERMS;
	caller.node_type = socket_of(file)->type;
	if (socket_of(file)->protocol == IPPROTO_TCP && address.in.sin_port)
		host_listeners_refresh(socket_of(file)->ns);
	return socket_bind(socket_of(file), &caller, &address);
}

long sys_listen(struct task *t, int fd, int backlog)
{
	OWNED(file) file = NULL;
	TRY(socket_file_get(t, fd, &file));
	struct socket_caller caller = socket_caller_of(t);
	TRY(socket_listen(socket_of(file), &caller, backlog));
	host_unix_listen(t, socket_of(file));
	return 0;
}

static bool is_under_way(long result)
{
	return result == -EINPROGRESS || result == -EALREADY || result == -EAGAIN;
}

long sys_connect(struct task *t, int fd, gaddr guest_address, int len)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	struct socket_address address;
	TRY(socket_address_fetch(t, guest_address, len, &address));
	if (!socket_of(file))
		return -ENOTSOCK;
	TRY(check_port(t, socket_of(file), &address, ACCESS_CONNECT_TCP));
	struct socket_caller caller = socket_caller_of(t);
	SOCKET_WAIT(wait, file, 0, POLLOUT);
	long first = socket_connect(socket_of(file), &caller, &address);
	if (first == -ECONNREFUSED)
		first = host_unix_connect(t, file, &address);
	socket_explain(t, socket_of(file), &address, first);
	socket_notice(t, "connect", &address, is_under_way(first) ? 0 : first);
	long result = first;
	while (is_under_way(result)) {
		long waited = socket_wait(&wait);
		if (waited < 0)
			return waited == -EAGAIN ? first : waited;
		result = socket_connect(socket_of(file), &caller, &address);
	}
	return result;
}

static long tell_address(struct task *t, const struct socket_address *address, gaddr buffer,
			 gaddr len)
{
	int room;
	TRY(copy_in(t, &room, len, sizeof room));
	return socket_address_store(t, address, buffer, room, len);
}

long sys_accept4(struct task *t, int fd, gaddr address, gaddr len, unsigned flags)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	if (flags & ~(unsigned)CREATION_FLAGS)
		return -EINVAL;
	RESERVATION(accepted_fd);
	TRY(reserve(t, &accepted_fd));
	if (!socket_of(file))
		return -ENOTSOCK;
	struct socket_address peer;
	struct socket *socket;
	SOCKET_WAIT(wait, file, 0, POLLIN);
	long result;
	while ((result = socket_accept(socket_of(file), &peer, &socket)) == -EAGAIN)
		TRY(socket_wait(&wait));
	socket_wait_end(&wait);
	if (result == -ESHUTDOWN)
		return file->flags & O_NONBLOCK ? -EAGAIN : -EINVAL;
	TRY(result);
	socket_set_owner(socket, t->cred);
	OWNED(file) accepted = NULL;
	TRY(socket_file_new(t, socket, (int)flags, &accepted));
	if (!gaddr_is_null(address))
		TRY(tell_address(t, &peer, address, len));
	return reservation_commit(&accepted_fd, accepted, flags);
}

long sys_accept(struct task *t, int fd, gaddr address, gaddr len)
{
	return sys_accept4(t, fd, address, len, 0);
}

static long tell_name(struct task *t, int fd, bool of_peer, gaddr buffer, gaddr len)
{
	OWNED(file) file = NULL;
	TRY(socket_file_get(t, fd, &file));
	struct socket_address name;
	TRY(socket_name(socket_of(file), of_peer, &name));
	return tell_address(t, &name, buffer, len);
}

long sys_getsockname(struct task *t, int fd, gaddr address, gaddr len)
{
	return tell_name(t, fd, false, address, len);
}

long sys_getpeername(struct task *t, int fd, gaddr address, gaddr len)
{
	return tell_name(t, fd, true, address, len);
}

long sys_shutdown(struct task *t, int fd, int how)
{
	OWNED(file) file = NULL;
	TRY(socket_file_get(t, fd, &file));
	return socket_shutdown(socket_of(file), how);
}

static long attach_filter(struct task *t, struct socket *socket, gaddr value, int len)
{
	struct {
		uint16_t len;
		gaddr code;
	} program;
	TRY(len == sizeof program ? copy_in(t, &program, value, sizeof program) : -EINVAL);
	size_t size = program.len <= BPF_MAXINSNS && !gaddr_is_null(program.code)
			      ? program.len * sizeof(struct sock_filter)
			      : 0;
	SCRATCH void *code = mem_alloc_raw(t->account, size);
	TRY(!code ? -ENOMEM : size ? copy_in(t, code, program.code, size) : 0);
	struct socket_caller caller = socket_caller_of(t);
	return socket_set_option(socket, &caller, SOL_SOCKET, SO_ATTACH_FILTER,
				 cursor_of(code, size));
}

long sys_setsockopt(struct task *t, int fd, int level, int name, gaddr guest_value, int len)
{
	OWNED(file) file = NULL;
	TRY(socket_file_get(t, fd, &file));
	if (len < 0)
		return -EINVAL;
	if (level == SOL_SOCKET && name == SO_ATTACH_FILTER)
		return attach_filter(t, socket_of(file), guest_value, len);
	uint8_t value[OPTION_SIZE_MAX];
	size_t size = MIN((size_t)len, sizeof value);
	// For SOL_IPV6, Linux reads a null value as 0.
	if (level == SOL_IPV6 && gaddr_is_null(guest_value) && size < sizeof(struct ipv6_mreq))
		memset(value, 0, size);
	else if (size)
		TRY(copy_in(t, value, guest_value, size));
	struct socket_caller caller = socket_caller_of(t);
	return socket_set_option(socket_of(file), &caller, level, name, cursor_of(value, size));
}

static struct ucred peer_credentials(struct task *t, struct socket *socket)
{
	GUARD(socket->lock);
	const struct cred *peer = socket->peer_cred;
	if (!peer)
		return (struct ucred){ 0, ID_NONE, ID_NONE };
	return sender_show(t, (struct sender){ socket->peer_process, peer->euid, peer->egid });
}

static struct cred *peer_cred_get(struct socket *socket)
{
	GUARD(socket->lock);
	return socket->peer_cred ? cred_get(socket->peer_cred) : NULL;
}

static long tell_peer_groups(struct task *t, struct socket *socket, gaddr value, int room,
			     gaddr len)
{
	OWNED(cred) peer = peer_cred_get(socket);
	if (!peer)
		return -ENODATA;
	size_t count = peer->groups ? peer->groups->count : 0;
	int size = (int)(count * sizeof(gid_t));
	TRY(copy_out(t, len, &size, sizeof size));
	if (size > room)
		return -ERANGE;
	SCRATCH gid_t *ids = NEW_ARRAY(t->account, gid_t, count);
	if (!ids)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		ids[i] = cred_show_gid(t->cred, peer->groups->ids[i]);
	return size ? copy_out(t, value, ids, (size_t)size) : 0;
}

static struct socket_filter *filter_get(struct socket *socket)
{
	GUARD(socket->lock);
	return socket->filter ? socket_filter_get(socket->filter) : NULL;
}

// Its length is counted in instructions.
static long tell_filter(struct task *t, struct socket *socket, gaddr value, int room, gaddr len)
{
	OWNED(socket_filter) filter = filter_get(socket);
	int count = filter ? (int)filter->len : 0;
	if (room && count)
		TRY(room < count ? -EINVAL
				 : copy_out(t, value, filter->code,
					    filter->len * sizeof filter->code[0]));
	return copy_out(t, len, &count, sizeof count);
}

static struct handle peer_process_get(struct socket *socket)
{
	GUARD(socket->lock);
	return handle_copy(socket->peer_process);
}

static long tell_peer_pidfd(struct task *t, struct socket *socket, gaddr value, int room, gaddr len)
{
	CLEANUP(handle_drop) struct handle peer = peer_process_get(socket);
	OWNED(file) file = NULL;
	TRY(peer.object ? pidfd_new(t, 0, &file) : -ENODATA);
	pidfd_bind(file, peer.object);
	RESERVATION(reservation);
	TRY(reserve(t, &reservation));
	int size = MIN(room, (int)sizeof reservation.fd);
	TRY(copy_out(t, value, &reservation.fd, (size_t)size)
		    ?: copy_out(t, len, &size, sizeof size));
	reservation_commit(&reservation, file, SOCK_CLOEXEC);
	return 0;
}

// Those that need a task, or the socket's other operations.
static long get_option(struct task *t, struct socket *socket, int level, int name,
		       struct writer *value)
{
	if (level == SOL_SOCKET && name == SO_PEERCRED) {
		struct ucred peer = peer_credentials(t, socket);
		return option_put(value, &peer, sizeof peer);
	}
	if (level == SOL_SOCKET && name == SO_PEERNAME) {
		struct socket_address peer;
		TRY(socket_name(socket, true, &peer) < 0 ? -ENOTCONN : 0);
		return value->capacity > peer.len ? -EINVAL
						  : option_put(value, peer.bytes, peer.len);
	}
	return socket_get_option(socket, level, name, value);
}

long sys_getsockopt(struct task *t, int fd, int level, int name, gaddr guest_value, gaddr len)
{
	OWNED(file) file = NULL;
	TRY(socket_file_get(t, fd, &file));
	struct socket *socket = socket_of(file);
	int size;
	TRY(copy_in(t, &size, len, sizeof size));
	if (size < 0)
		return -EINVAL;
	if (level == SOL_SOCKET && name == SO_PEERGROUPS)
		return tell_peer_groups(t, socket, guest_value, size, len);
	if (level == SOL_SOCKET && name == ABI_SO_PEERPIDFD)
		return tell_peer_pidfd(t, socket, guest_value, size, len);
	if (level == SOL_SOCKET && name == SO_GET_FILTER)
		return tell_filter(t, socket, guest_value, size, len);
	uint8_t buffer[OPTION_SIZE_MAX];
	struct writer value = writer_of(buffer, MIN((size_t)size, sizeof buffer));
	if (level == SOL_PACKET && name == PACKET_HDRLEN)
		TRY(copy_in(t, buffer, guest_value, MIN(value.capacity, sizeof(int))));
	// Linux gives its whole length, however much fits.
	bool is_list = level == SOL_NETLINK && name == NETLINK_LIST_MEMBERSHIPS;
	TRY(get_option(t, socket, level, name, &value));
	size = is_list ? (int)sizeof(uint64_t) : (int)value.len;
	if (value.len)
		TRY(copy_out(t, guest_value, buffer, value.len));
	return copy_out(t, len, &size, sizeof size);
}
