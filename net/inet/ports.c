// Who holds which port, and who may share it.
#include "net/inet/inet.h"

struct port {
	struct hash_node node;
	int protocol;
	uint16_t number;
	struct list receivers, others; // of inet_socket.port_node
	size_t bound_count;	       // holders that did not come through port_share
};

static uint64_t hash_of(int protocol, uint16_t number)
{
	return hash_bytes(&number, sizeof number, (uint64_t)protocol);
}

static struct port *find(const struct net_ns *ns, int protocol, uint16_t number)
{
	HASH_FOR_EACH(port, &ns->ports, hash_of(protocol, number), struct port, node)
		if (port->protocol == protocol && port->number == number)
			return port;
	return NULL;
}

static struct list *list_of(const struct inet_socket *inet)
{
	return inet->receives_all ? &inet->port->receivers : &inet->port->others;
}

static void join(struct inet_socket *inet, struct port *port, bool shared)
{
	inet->port = port;
	inet->local.port = port->number;
	inet->port_is_shared = shared;
	inet->receives_all = inet->socket.type != SOCK_STREAM;
	port->bound_count += !shared;
	list_prepend(list_of(inet), &inet->port_node);
}

long port_take(struct inet_socket *inet, uint16_t number, bool shared)
{
	struct net_ns *ns = inet->socket.ns;
	int protocol = inet->socket.protocol;
	struct port *port = find(ns, protocol, number);
	if (!port) {
		port = NEW(ns->account, struct port);
		if (!port)
			return -ENOBUFS;
		*port = (struct port){ .protocol = protocol, .number = number };
		hash_insert(&ns->ports, &port->node, hash_of(protocol, number));
	}
	join(inet, port, shared);
	return 0;
}

void port_inherit(struct inet_socket *inet, const struct inet_socket *listener)
{
	join(inet, listener->port, false);
}

void port_release(struct inet_socket *inet)
{
	struct port *port = inet->port;
	if (!port)
		return;
	list_remove(list_of(inet), &inet->port_node);
	port->bound_count -= !inet->port_is_shared;
	inet->port = NULL;
	if (inet->socket.type != SOCK_STREAM)
		inet->local.port = 0;
	if (list_is_empty(&port->receivers) && list_is_empty(&port->others)) {
		hash_remove(&inet->socket.ns->ports, &port->node);
		mem_free(port);
	}
}

static bool covers(const struct inet_socket *a, const struct inet_socket *b)
{
	struct ip_address own = a->local.address, other = b->local.address;
	if (!ip_is_any(own))
		return ip_equal(own, other);
	// On Linux this also conflicts with a dual-stack socket's IPv6 connection.
	if (a->socket.family == AF_INET)
		return ip_is_v4(other) || !b->v6_only;
	return ip_is_v4(own) == ip_is_v4(other) || (!ip_is_v4(own) && !a->v6_only);
}

static bool conflicts(const struct inet_socket *inet, const struct inet_socket *other)
{
	const struct socket_options *ours = &inet->socket.options, *theirs = &other->socket.options;
	if (inet == other || other->stands_in ||
	    (ours->device && theirs->device && ours->device != theirs->device))
		return false;
	if (ours->reuse_address && theirs->reuse_address && !other->socket.listening)
		return false;
	if (ours->reuse_port && theirs->reuse_port &&
	    (other->lingers || inet->socket.owner == other->socket.owner))
		return false;
	return covers(inet, other) || covers(other, inet);
}

static long check_sharing(const struct inet_socket *inet, const struct port *port)
{
	const struct list *lists[] = { &port->receivers, &port->others };
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		LIST_FOR_EACH(other, lists[i], struct inet_socket, port_node)
			if (conflicts(inet, other))
				return -EADDRINUSE;
	return 0;
}

static uint32_t range_size(const struct net_ns *ns)
{
	return (uint32_t)MAX(ns->settings.port_range[1] - ns->settings.port_range[0] + 1, 1);
}

static uint16_t ephemeral(const struct net_ns *ns, uint64_t offset)
{
	return (uint16_t)((uint64_t)ns->settings.port_range[0] + offset % range_size(ns));
}

static bool is_taken_on_host(const struct inet_socket *inet, uint16_t number)
{
	if (!inet->socket.ns->is_hosts || inet->socket.protocol != IPPROTO_TCP)
		return false;
	LIST_FOR_EACH(other, &inet->socket.ns->sockets, struct inet_socket, all_node)
		if (inet_is_host_listener(other) && other->local.port == number &&
		    (covers(inet, other) || covers(other, inet)))
			return true;
	return false;
}

long port_bind(struct inet_socket *inet, uint16_t number)
{
	struct net_ns *ns = inet->socket.ns;
	if (number) {
		if (is_taken_on_host(inet, number))
			return -EADDRINUSE;
		const struct port *port = find(ns, inet->socket.protocol, number);
		if (port)
			TRY(check_sharing(inet, port));
		return port_take(inet, number, false);
	}
	uint64_t start = (uint32_t)net_random(ns);
	for (uint32_t i = 0; i < range_size(ns); i++) {
		number = ephemeral(ns, start + i);
		if (!port_is_reserved(&ns->settings, number) &&
		    !find(ns, inet->socket.protocol, number))
			return port_take(inet, number, false);
	}
	return -EADDRINUSE;
}

// RFC 6056: for each peer, the search for a port starts at a secret offset and takes random steps.
long port_share(struct inet_socket *inet, bool (*is_unique)(struct inet_socket *))
{
	enum { STEP_MAX = 8 };
	struct net_ns *ns = inet->socket.ns;
	struct ip_address ends[] = { inet->local.address, inet->remote.address };
	uint64_t start = (uint32_t)net_keyed_hash(ns, ends, sizeof ends);
	ns->port_offset += net_random(ns) % STEP_MAX;
	for (uint32_t i = 0; i < range_size(ns); i++) {
		inet->local.port = ephemeral(ns, start + ++ns->port_offset);
		const struct port *port = find(ns, inet->socket.protocol, inet->local.port);
		if ((!port || !port->bound_count) && !endpoint_equal(inet->local, inet->remote) &&
		    !port_is_reserved(&ns->settings, inet->local.port) &&
		    !inet_is_for_host(ns, inet->remote, inet->local.port) && is_unique(inet))
			return port_take(inet, inet->local.port, true);
	}
	inet->local.port = 0;
	return -EADDRNOTAVAIL;
}

void port_set_listening(struct inet_socket *inet, bool listening)
{
	list_remove(list_of(inet), &inet->port_node);
	inet->receives_all = inet->socket.listening = listening;
	list_prepend(list_of(inet), &inet->port_node);
	struct net_ns *ns = inet->socket.ns;
	if (ns->relay && (ns->is_beside_host || ns->exposes_listeners))
		ns->relay->ops->note_listener(ns->relay, inet);
}

long port_listen(struct inet_socket *inet, bool listening)
{
	if (listening)
		TRY(inet->port ? check_sharing(inet, inet->port) : port_bind(inet, 0));
	port_set_listening(inet, listening);
	return 0;
}

const struct list *port_receivers(const struct net_ns *ns, int protocol, uint16_t number)
{
	const struct port *port = find(ns, protocol, number);
	return port ? &port->receivers : NULL;
}

// The most specific socket wins. Among equals with SO_REUSEPORT, a hash of the sender decides.
struct inet_socket *port_find_receiver(const struct net_ns *ns, int protocol, struct endpoint from,
				       struct endpoint to, int device)
{
	const struct list *receivers = port_receivers(ns, protocol, to.port);
	if (!receivers)
		return NULL;
	struct inet_socket *best = NULL;
	uint64_t best_score = 0;
	LIST_FOR_EACH(inet, receivers, struct inet_socket, port_node) {
		if (!inet_accepts(inet, from, to.address, device))
			continue;
		const struct socket *socket = &inet->socket;
		uint64_t score =
			(uint64_t)(8 * inet->connected + 4 * !ip_is_any(inet->local.address) +
				   2 * (socket->options.device != 0) + (socket->family == AF_INET))
			<< 32;
		if (socket->options.reuse_port)
			score |= (uint32_t)hash_bytes(&from.address, sizeof from.address,
						      (uintptr_t)inet << 16 | from.port);
		if (!best || score > best_score) {
			best = inet;
			best_score = score;
		}
	}
	return best;
}
