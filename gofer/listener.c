// The host's listeners: published ports, and one for each of a container's own listeners.
//
// Trust: a fallen Sentry chooses where the latter listen, but only in a namespace that is its
//        container's own, or in the host's if the node has allowed that.
#include <netinet/tcp.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/filter.h"
#include "base/journal.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/poller.h"
#include "gofer/host_listeners.h"
#include "gofer/relay.h"
#include "gofer/target.h"

enum { GUEST_LISTENERS_MAX = 1024, WARNINGS_MAX = 16 };
#define LISTENER_EVENTS (EPOLLIN | EPOLLET)

struct listener {
	struct list_node node;
	struct poller_watch watch;
	uint16_t guest_port;
	uint64_t listener_id; // 0 for a published port
	uint64_t inode;
};

// The main thread holds it to open or close one for the guest, and others to read the list.
static struct mutex listeners_lock = MUTEX_INIT(RANK_GOFER);
static struct list listeners;
static size_t guest_listener_count;
static bool is_accepting;

const struct filter_rule listen_rules[] = {
	ALLOW_ANY(bind, "where the guest listens"),
	ALLOW_ANY(listen, "where the guest listens"),
	ALLOW_ANY(getsockname, "which address a client called"),
	ALLOW(setsockopt, "a listener for the guest", PIN(1, SOL_SOCKET), PIN(2, SO_REUSEADDR)),
	ALLOW(setsockopt, "a listener for the guest", PIN(1, SOL_SOCKET), PIN(2, SO_REUSEPORT)),
	ALLOW(setsockopt, "a listener for the guest", PIN(1, IPPROTO_IPV6), PIN(2, IPV6_V6ONLY)),
	RULES_END,
};

static long find_called_address(hostfd host, struct relay_message *message)
{
	union socket_address address;
	TRY(HOST(getsockname(host.raw, &address.any, &(socklen_t){ sizeof address })));
	struct endpoint called = endpoint_of_socket(&address.any);
	memcpy(message->address, called.address, sizeof message->address);
	// The Sentry relays the resolver's address back to the host, so this would loop.
	struct endpoint resolver = endpoint_of_ipv4(ENGINE_RESOLVER, DNS_PORT);
	return memcmp(&called, &resolver, sizeof called) ? 0 : -ELOOP;
}

// Accepts one client. poller_modify rearms the watch, so the next is accepted after the other ready
// sockets have been served.
static void listener_ready(struct poller_watch *watch, uint32_t events)
{
	const struct listener *listener = container_of(watch, struct listener, watch);
	is_accepting &= relay_has_room();
	OWNED_FD host = { is_accepting ? accept4(watch->fd.raw, NULL, NULL, RELAY_SOCKET_FLAGS)
				       : -1 };
	if (host.raw < 0)
		return;
	IGNORE(host_socket_enable(host, IPPROTO_TCP, TCP_NODELAY));
	struct relay_message message = { RELAY_INCOMING, IPPROTO_TCP, listener->guest_port };
	journal_note(JOURNAL_ACCEPTED, "%u", message.port);
	if (!listener->listener_id || find_called_address(host, &message) == 0)
		IGNORE(flow_begin(hostfd_move(&host), &message, FLOW_UNREAD, NULL, NULL));
	IGNORE(poller_modify(watch, LISTENER_EVENTS));
}

void listeners_resume(void)
{
	if (is_accepting)
		return;
	is_accepting = true;
	LIST_FOR_EACH(listener, &listeners, struct listener, node)
		IGNORE(poller_modify(&listener->watch, LISTENER_EVENTS));
}

static long bind_to(const struct endpoint *place, int type, bool is_for_guest, bool may_share,
		    hostfd *out)
{
	union socket_address address;
	socklen_t len = endpoint_to_socket(place, &address);
	int family = address.any.sa_family;
	OWNED_FD host = { (int)TRY(HOST(socket(family, type | RELAY_SOCKET_FLAGS, 0))) };
	if (type == SOCK_STREAM)
		TRY(host_socket_enable(host, SOL_SOCKET, SO_REUSEADDR));
	else // so that an answer comes from the address that was called
		TRY(family == AF_INET ? host_socket_enable(host, IPPROTO_IP, IP_PKTINFO)
				      : host_socket_enable(host, IPPROTO_IPV6, IPV6_RECVPKTINFO));
	if (may_share)
		TRY(host_socket_enable(host, SOL_SOCKET, SO_REUSEPORT));
	if (is_for_guest && family == AF_INET6)
		TRY(host_socket_enable(host, IPPROTO_IPV6, IPV6_V6ONLY));
	TRY(HOST(bind(host.raw, &address.any, len)));
	if (type == SOCK_STREAM)
		TRY(HOST(listen(host.raw, SOMAXCONN)));
	*out = hostfd_move(&host);
	return 0;
}

long published_port_bind(struct published_port *port)
{
	union socket_address address;
	TRY(bind_to(&port->host, port->is_udp ? SOCK_DGRAM : SOCK_STREAM, false, false,
		    &port->socket));
	TRY(HOST(getsockname(port->socket.raw, &address.any, &(socklen_t){ sizeof address })));
	port->host.port = endpoint_of_socket(&address.any).port;
	return 0;
}

// Takes the socket.
static long accept_from(hostfd socket, uint16_t guest_port, uint64_t listener_id)
{
	OWNED_FD host = socket;
	SCRATCH struct listener *listener = NEW(&kernel_account, struct listener);
	if (!listener)
		return -ENOMEM;
	struct statx status;
	TRY(status_at(host, "", &status));
	*listener = (struct listener){
		.watch = { host, listener_ready }, guest_port, listener_id, status.stx_ino
	};
	TRY(poller_add(&listener->watch, LISTENER_EVENTS));
	hostfd_move(&host);
	list_append(&listeners, &MOVE(listener)->node);
	return 0;
}

long listener_publish(const struct published_port *port)
{
	return accept_from(port->socket, port->guest_port, 0);
}

void guest_listener_open(const struct endpoint *place, uint64_t id, bool is_exposed)
{
	if (!id || guest_listener_count == GUEST_LISTENERS_MAX)
		return;
	// The guest's own stack has decided which of its listeners may share a port, but none may
	// take a share of a stranger's.
	GUARD(&listeners_lock);
	hostfd host;
	long result = bind_to(place, SOCK_STREAM, true, !is_exposed, &host);
	if (result == 0 && accept_from(host, place->port, id) == 0)
		guest_listener_count++;
	static int warnings;
	if (result == -EADDRINUSE && is_exposed && warnings < WARNINGS_MAX && ++warnings)
		log_warning("port %u is taken, so the container's listener is not reached",
			    place->port);
}

static bool is_ours(uint64_t inode)
{
	LIST_FOR_EACH(listener, &listeners, struct listener, node)
		if (listener->inode == inode)
			return true;
	return false;
}

long serve_host_listeners(struct exchange *x)
{
	GUARD(&listeners_lock);
	return host_listeners_put(is_ours, &x->reply);
}

void guest_listener_close(uint64_t id)
{
	GUARD(&listeners_lock);
	LIST_FOR_EACH(listener, &listeners, struct listener, node) {
		if (!id || listener->listener_id != id)
			continue;
		poller_remove(&listener->watch);
		hostfd_close(&listener->watch.fd);
		list_remove(&listeners, &listener->node);
		mem_free(listener);
		guest_listener_count--;
	}
}
