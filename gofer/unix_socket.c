// Unix sockets on a container's volumes, for --host-uds. Each connection is a flow, so only
// data passes: the Sentry never holds a socket over which a stranger could send it a descriptor.
//
// Requests come on a channel's thread, and flows belong to the main thread. So a request only adds
// its socket to the poller, whose callback does the rest.
//
// Trust: a fallen Sentry reaches the sockets in its volumes, and no abstract name.
#include "gofer/unix_socket.h"

#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/mutex.h"
#include "base/poller.h"
#include "gofer/relay.h"

enum { BOUND_MAX = 256, WATCHED_MAX = 1024 };

const struct filter_rule unix_socket_rules[] = {
	ALLOW(socket, "on a volume", PIN(0, AF_UNIX), PIN(1, SOCK_STREAM | RELAY_SOCKET_FLAGS)),
	ALLOW(socket, "on a volume", PIN(0, AF_UNIX), PIN(1, SOCK_SEQPACKET | RELAY_SOCKET_FLAGS)),
	ALLOW(socket, "on a volume", PIN(0, AF_UNIX), PIN(1, SOCK_DGRAM | RELAY_SOCKET_FLAGS)),
	ALLOW(ioctl, "to tell an empty message from the end", PIN(1, FIONREAD)),
	ALLOW(socketpair, "flows", PIN(0, AF_UNIX), PIN(1, SOCK_SEQPACKET | RELAY_SOCKET_FLAGS)),
	ALLOW_ANY(connect, "to a socket on a volume"),
	ALLOW_ANY(bind, "where the guest binds"),
	ALLOW_ANY(listen, "where the guest listens"),
	ALLOW_ANY(accept4, "its clients"),
	ALLOW(sendto, "a flow's data", PIN(3, MSG_NOSIGNAL), PIN64(4, 0)),
	ALLOW(shutdown, "its end", PIN(1, SHUT_WR)),
	ALLOW(setsockopt, "as for any flow", PIN(1, SOL_SOCKET), PIN(2, SO_LINGER)),
	RULES_END,
};

// Those that do not listen yet, and may never: the oldest makes room.
static struct bound {
	hostfd socket; // 0 if the entry is free
	int type;
	struct statx node;
} bound[BOUND_MAX];
static size_t next_bound;
static struct mutex bound_lock = MUTEX_INIT(RANK_GOFER);

// A connection on its way to the main thread, or a listener.
struct watched {
	struct poller_watch sentry, host;
	int type;
	bool is_accepting;
};
static atomic_uint watched_count;

static bool is_allowed(uint32_t export, enum host_sockets right)
{
	return export && server.host_sockets & right; // the first is the root
}

static bool has_connections(uint64_t type)
{
	return type == SOCK_STREAM || type == SOCK_SEQPACKET;
}

static long open_socket(uint64_t type)
{
	if (!has_connections(type) && type != SOCK_DGRAM)
		return -EINVAL;
	return HOST(socket(AF_UNIX, (int)type | RELAY_SOCKET_FLAGS, 0));
}

static long open_pair(hostfd *ours, hostfd *theirs)
{
	int pair[2];
	TRY(HOST(socketpair(AF_UNIX, SOCK_SEQPACKET | RELAY_SOCKET_FLAGS, 0, pair)));
	ours->raw = pair[0];
	theirs->raw = pair[1];
	return 0;
}

static void watched_free(struct watched *it)
{
	poller_remove(&it->host);
	poller_remove(&it->sentry);
	hostfd_close(&it->host.fd);
	hostfd_close(&it->sentry.fd);
	mem_free(it);
	watched_count--;
}

// Takes *host. `begin` is called on the main thread, at once, since a new pair has room.
static long watch(struct exchange *x, hostfd *host, int type,
		  void (*begin)(struct poller_watch *, uint32_t))
{
	struct watched *it =
		watched_count < WATCHED_MAX ? NEW(&kernel_account, struct watched) : NULL;
	if (!it)
		return -ENOBUFS;
	watched_count++;
	*it = (struct watched){ { HOSTFD_NONE, begin }, { hostfd_move(host) }, type };
	long result = open_pair(&it->sentry.fd, &x->reply_fd)
			      ?: poller_add(&it->sentry, EPOLLOUT | EPOLLET);
	if (result < 0)
		watched_free(it);
	return result;
}

static void begin_flow(struct poller_watch *sentry, uint32_t events)
{
	struct watched *it = container_of(sentry, struct watched, sentry);
	poller_remove(sentry);
	IGNORE(flow_adopt(hostfd_move(&it->host.fd), hostfd_move(&sentry->fd), it->type));
	watched_free(it);
}

static long find_node(const struct gofer_request *request, enum host_sockets right,
		      struct target *out)
{
	if (!is_allowed(request->export, right))
		return -EPERM;
	TRY(target_of_request(request, out));
	return S_ISSOCK(out->status.stx_mode) ? 0 : -ECONNREFUSED;
}

long serve_connect(struct exchange *x)
{
	TARGET(node);
	TRY(find_node(&x->request, HOST_SOCKETS_OPEN, &node));
	struct sockaddr_un address = { AF_UNIX };
	snprintf(address.sun_path, sizeof address.sun_path, "%s", link_to(node.fd).path);
	OWNED_FD host = { (int)TRY(open_socket(x->request.number)) };
	TRY(HOST(connect(host.raw, (struct sockaddr *)&address, sizeof address)));
	return watch(x, &host, (int)x->request.number, begin_flow);
}

// Clients wait in the host's backlog while the Sentry has not taken the last ones.
static void accept_client(struct poller_watch *host, uint32_t events)
{
	struct watched *it = container_of(host, struct watched, host);
	if (poll(&(struct pollfd){ it->sentry.fd.raw, POLLOUT }, 1, 0) != 1)
		return;
	OWNED_FD client = { accept4(host->fd.raw, NULL, NULL, RELAY_SOCKET_FLAGS) };
	OWNED_FD theirs = HOSTFD_NONE;
	hostfd ours;
	if (client.raw < 0)
		return;
	if (open_pair(&ours, &theirs) == 0 && flow_adopt(hostfd_move(&client), ours, it->type) == 0)
		IGNORE(gofer_send(it->sentry.fd, &(struct iovec){ "", 1 }, 1, theirs));
	IGNORE(poller_modify(host, EPOLLIN | EPOLLET));
}

static void follow_listener(struct poller_watch *sentry, uint32_t events)
{
	struct watched *it = container_of(sentry, struct watched, sentry);
	// An event may be stale, so the socket itself is asked.
	struct pollfd state = { sentry->fd.raw };
	it->host.ready = accept_client;
	if (poll(&state, 1, 0) == 1 ||
	    (it->is_accepting ? poller_modify : poller_add)(&it->host, EPOLLIN | EPOLLET) < 0)
		watched_free(it);
	else
		it->is_accepting = true;
}

static hostfd take_bound(const struct statx *node, int *type)
{
	GUARD(&bound_lock);
	for (struct bound *at = bound; at < bound + BOUND_MAX; at++)
		if (at->socket.raw > 0 && at->node.stx_ino == node->stx_ino &&
		    at->node.stx_dev_major == node->stx_dev_major &&
		    at->node.stx_dev_minor == node->stx_dev_minor) {
			*type = at->type;
			return hostfd_move(&at->socket);
		}
	return HOSTFD_NONE;
}

long serve_listen(struct exchange *x)
{
	TARGET(node);
	TRY(find_node(&x->request, HOST_SOCKETS_CREATE, &node));
	int type = 0;
	OWNED_FD host = take_bound(&node.status, &type);
	if (host.raw < 0)
		return -EADDRNOTAVAIL;
	TRY(HOST(listen(host.raw, SOMAXCONN)));
	return watch(x, &host, type, follow_listener);
}

long unix_socket_create(const struct gofer_request *request, const struct target *parent,
			const char *name, mode_t mode)
{
	struct sockaddr_un address = { AF_UNIX };
	int len = snprintf(address.sun_path, sizeof address.sun_path, "%s/%s",
			   link_to(parent->fd).path, name);
	if (!is_allowed(request->export, HOST_SOCKETS_CREATE) ||
	    !has_connections(request->number) || len >= (int)sizeof address.sun_path)
		return HOST(mknodat(parent->fd.raw, name, S_IFSOCK | mode, 0));
	OWNED_FD host = { (int)TRY(open_socket(request->number)) };
	TRY(HOST(fchmod(host.raw, mode))); // which the node gets
	long result = HOST(bind(host.raw, (struct sockaddr *)&address, sizeof address));
	TRY(result == -EADDRINUSE ? -EEXIST : result);
	struct statx node;
	TRY(status_at(parent->fd, name, &node));
	GUARD(&bound_lock);
	struct bound *entry = &bound[next_bound++ % BOUND_MAX];
	if (entry->socket.raw > 0)
		hostfd_close(&entry->socket);
	*entry = (struct bound){ hostfd_move(&host), (int)request->number, node };
	return 0;
}
