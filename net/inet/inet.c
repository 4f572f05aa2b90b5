// The addresses of IP sockets: parsing, binding and matching them.
#include "net/inet/inet.h"

#include "net/core/filter.h"

enum { SOCKADDR_IN6_MIN = offsetof(struct sockaddr_in6, sin6_scope_id) };

void inet_init(struct inet_socket *inet, struct net_ns *ns, const struct socket_ops *ops,
	       struct socket_kind kind, struct account *account)
{
	socket_init(&inet->socket, ops, kind, account, &net_mutex);
	inet->socket.ns = ns;
	inet->local.address = inet->remote.address = ip_any(kind.family == AF_INET);
	inet->v4 = inet->v6 = (struct ip_options){ .ttl = -1,
						   .multicast_ttl = 1,
						   .multicast_loop = 1,
						   .multicast_all = 1,
						   .mtu_discovery = IP_PMTUDISC_WANT };
	list_append(&ns->sockets, &inet->all_node);
}

void inet_finish(struct inet_socket *inet)
{
	port_release(inet);
	list_remove(&inet->socket.ns->sockets, &inet->all_node);
	mem_free(MOVE(inet->memberships));
	socket_set_filter(&inet->socket, NULL);
}

// `scope` is 0 unless the address needs one and has one.
static long parse(int family, const struct socket_address *address, struct endpoint *out,
		  int *scope)
{
	*scope = 0;
	if (address->len < (family == AF_INET ? sizeof address->in : SOCKADDR_IN6_MIN))
		return -EINVAL;
	if (address->family != family && address->family != AF_UNSPEC)
		return -EAFNOSUPPORT;
	out->port = be16toh(address->in.sin_port);
	if (family == AF_INET) {
		out->address = ip_from_v4(address->in.sin_addr.s_addr);
		return 0;
	}
	memcpy(&out->address, &address->in6.sin6_addr, sizeof out->address);
	if (address->len >= sizeof address->in6 && ip_needs_scope(out->address))
		*scope = (int)address->in6.sin6_scope_id;
	return 0;
}

long inet_parse_destination(const struct inet_socket *inet, const struct socket_address *address,
			    struct endpoint *out, int *device)
{
	const struct socket *socket = &inet->socket;
	bool may_be_v4 = socket->protocol == IPPROTO_UDP && address->family == AF_INET;
	int scope;
	TRY(parse(may_be_v4 ? AF_INET : socket->family, address, out, &scope));
	struct ip_address own = inet->local.address;
	if (ip_equal(out->address, IPV6_ANY))
		out->address = ip_loopback(ip_is_v4(own));
	else if (ip_is_any(out->address))
		out->address = ip_is_v4(own) && !ip_is_any(own) ? own : ip_loopback(true);
	bool v4 = ip_is_v4(out->address);
	bool one_version =
		inet->v6_only || socket->type == SOCK_RAW || socket->protocol == IPPROTO_ICMPV6;
	if (v4 && socket->family == AF_INET6 && one_version)
		return -ENETUNREACH;
	if ((inet->address_is_chosen || ip_is_v4(own)) && ip_is_v4(own) != v4)
		return v4 ? -ENETUNREACH : -EAFNOSUPPORT;
	if (scope && *device && scope != *device)
		return -EINVAL;
	*device = scope ? scope : *device;
	return 0;
}

struct socket_address inet_show(int family, struct endpoint endpoint, int device)
{
	if (family == AF_INET)
		return (struct socket_address){
			sizeof(struct sockaddr_in),
			.in = { AF_INET, htobe16(endpoint.port), { endpoint.address.words[3] } }
		};
	struct socket_address shown = { sizeof shown.in6,
					.in6 = { AF_INET6, htobe16(endpoint.port) } };
	memcpy(&shown.in6.sin6_addr, &endpoint.address, sizeof endpoint.address);
	shown.in6.sin6_scope_id = ip_needs_scope(endpoint.address) ? (uint32_t)device : 0;
	return shown;
}

long inet_route(const struct inet_socket *inet, struct ip_address destination, int device,
		struct egress *out)
{
	struct net_ns *ns = inet->socket.ns;
	struct ip_address own = inet->local.address;
	bool has_source = !ip_is_any(own) && !ip_is_multicast(own) &&
			  ip_is_v4(own) == ip_is_v4(destination) && !address_is_broadcast(ns, own);
	if (!device && ip_is_multicast(destination))
		device = inet_options(inet, destination)->multicast_device;
	else if (!device && inet->socket.type != SOCK_STREAM)
		device = (int)be32toh((uint32_t)inet_options(inet, destination)->unicast_device);
	if (!device && has_source &&
	    (ip_is_multicast(destination) || ip_equal(destination, ip_from_v4(INADDR_BROADCAST)))) {
		const struct interface_address *owner = address_owner(ns, own);
		device = owner ? owner->interface->index : 0;
	}
	struct route_key key = inet_route_key(inet, destination, device);
	key.source = has_source ? own : IPV6_ANY;
	long found = route_find_for(ns, &key, out);
	if (!found && inet->socket.options.dont_route && ip_is_v4(destination) &&
	    !ip_equal(out->next_hop, destination))
		found = -ENETUNREACH;
	counters_for(ns, destination)[IP_OUT_NO_ROUTES] += found == -ENETUNREACH;
	TRY(found);
	if (!has_source)
		return ip_is_any(out->source) && !ip_is_v4(destination) ? -EADDRNOTAVAIL : 0;
	if (ip_is_loopback(own) && !ip_is_loopback(destination) && out->interface != ns->loopback &&
	    !interface_conf(out->interface, CONF4_route_localnet))
		return -EINVAL;
	out->source = own;
	return 0;
}

static long check_local_address(const struct inet_socket *inet, struct ip_address address,
				int device)
{
	const struct socket *socket = &inet->socket;
	if (socket->family == AF_INET6 && ip_is_v4(address) && inet->v6_only)
		return -EINVAL;
	if (ip_needs_scope(address) && !device)
		return -EINVAL;
	if (device && !interface_by_index(socket->ns, device))
		return -ENODEV;
	if (ip_is_multicast(address))
		return socket->type == SOCK_STREAM && !ip_is_v4(address) ? -EINVAL : 0;
	bool usable = ip_is_any(address) || inet->free_bind || inet->transparent ||
		      address_owner(socket->ns, address) ||
		      (ip_is_v4(address) && socket->ns->settings.nonlocal_bind) ||
		      address_is_broadcast(socket->ns, address);
	return usable ? 0 : -EADDRNOTAVAIL;
}

long inet_bind_locked(struct inet_socket *inet, const struct cred *cred,
		      const struct socket_address *address)
{
	struct socket *socket = &inet->socket;
	struct endpoint wanted;
	int device;
	TRY(parse(socket->family, address, &wanted, &device));
	if (address->family == AF_UNSPEC && !ip_equal(wanted.address, ip_any(true)))
		return -EAFNOSUPPORT;
	device = device ? device : socket->options.device;
	TRY(check_local_address(inet, wanted.address, device));
	bool has_ports = socket->protocol == IPPROTO_TCP || socket->protocol == IPPROTO_UDP;
	if (has_ports && wanted.port &&
	    wanted.port < socket->ns->settings.unprivileged_port_start &&
	    socket->type != SOCK_RAW && !net_capable(socket->ns, cred, CAP_NET_BIND_SERVICE))
		return -EACCES;
	if (inet->port || inet->connected)
		return -EINVAL;
	int was_v6_only = inet->v6_only;
	if (!ip_is_any(wanted.address) && !ip_is_v4(wanted.address))
		inet->v6_only = true;
	inet->local.address = wanted.address;
	if (socket->type != SOCK_RAW && (wanted.port || !inet->bind_without_port)) {
		long result = port_bind(inet, wanted.port);
		if (result < 0) {
			inet->local.address = ip_any(socket->family == AF_INET);
			inet->v6_only = was_v6_only;
			return result;
		}
	}
	socket->options.device = device;
	inet->address_is_chosen = !ip_equal(inet->local.address, ip_any(socket->family == AF_INET));
	inet->port_is_chosen = wanted.port != 0;
	return 0;
}

void inet_disconnect_locked(struct inet_socket *inet)
{
	struct ip_address any = ip_any(inet->socket.family == AF_INET);
	inet->connected = false;
	inet->remote = (struct endpoint){ any, 0 };
	if (!inet->address_is_chosen)
		inet->local.address = any;
	if (!inet->port_is_chosen)
		port_release(inet);
}

long inet_name(struct socket *socket, bool of_peer, struct socket_address *out)
{
	const struct inet_socket *inet = inet_of(socket);
	GUARD(socket->lock);
	if (of_peer && (!inet->connected || !inet->remote.port))
		return -ENOTCONN;
	*out = inet_show(socket->family, of_peer ? inet->remote : inet->local,
			 socket->options.device);
	return 0;
}

bool inet_accepts(const struct inet_socket *inet, struct endpoint from, struct ip_address to,
		  int device)
{
	struct ip_address own = inet->local.address;
	bool dual = ip_equal(own, IPV6_ANY) && !inet->v6_only;
	if (!dual && !ip_equal(own, ip_is_any(own) ? ip_any(ip_is_v4(to)) : to))
		return false;
	if (inet->socket.options.device && inet->socket.options.device != device)
		return false;
	return !inet->connected ||
	       (ip_equal(inet->remote.address, from.address) &&
		(!from.port || !inet->remote.port || inet->remote.port == from.port));
}

long inet_filter(const struct inet_socket *inet, const struct packet *packet, bool with_ip)
{
	OWNED_SLICE(bytes);
	if (likely(!inet->socket.filter))
		return INT32_MAX;
	TRY(packet_flatten(inet->socket.account, packet, true, &bytes));
	struct slice data = with_ip ? bytes : slice_after(bytes, bytes.len - packet_len(packet));
	return socket_filter_run(&inet->socket,
				 &(struct bpf_packet){ .data = slice_cursor(data),
						       .network = slice_cursor(bytes),
						       .protocol = packet_link_type(packet),
						       .device = (uint32_t)packet->interface->index,
						       .device_type = packet->interface->type,
						       .mark = packet->mark });
}
