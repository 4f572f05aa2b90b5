// The options of SOL_IP and SOL_IPV6.
#include <limits.h>

#include "net/core/options.h"
#include "net/inet/datagram.h"

#define AT(field) offsetof(struct inet_socket, field)
static const struct option_row rows[] = {
	{ SOL_IP, IP_TTL, AT(v4.ttl), -1, 255 },
	{ SOL_IP, IP_TOS, AT(v4.tos), 0, 255 },
	{ SOL_IP, IP_MULTICAST_TTL, AT(v4.multicast_ttl), 0, 255 },
	{ SOL_IP, IP_MULTICAST_LOOP, AT(v4.multicast_loop) },
	{ SOL_IP, IP_MULTICAST_ALL, AT(v4.multicast_all), 0, 1 },
	{ SOL_IP, IP_MULTICAST_IF, AT(multicast_address), INT_MIN, INT_MAX },
	{ SOL_IP, IP_MTU_DISCOVER, AT(v4.mtu_discovery), IP_PMTUDISC_DONT, IP_PMTUDISC_OMIT },
	{ SOL_IP, IP_RECVERR, AT(v4.receive_errors) },
	{ SOL_IP, IP_PKTINFO, AT(v4.receive_packet_info) },
	{ SOL_IP, IP_RECVTTL, AT(v4.receive_ttl) },
	{ SOL_IP, IP_RECVTOS, AT(v4.receive_tos) },
	{ SOL_IP, IP_RECVORIGDSTADDR, AT(v4.receive_destination) },
	{ SOL_IP, IP_RETOPTS, AT(receive_ip_options) },
	{ SOL_IP, IP_FREEBIND, AT(free_bind) },
	{ SOL_IP, IP_BIND_ADDRESS_NO_PORT, AT(bind_without_port) },
	{ SOL_IP, IP_HDRINCL, AT(header_included) },
	{ SOL_IPV6, IPV6_V6ONLY, AT(v6_only) },
	{ SOL_IPV6, IPV6_UNICAST_HOPS, AT(v6.ttl), -1, 255 },
	{ SOL_IPV6, IPV6_TCLASS, AT(v6.tos), 0, 255 },
	{ SOL_IPV6, IPV6_MULTICAST_HOPS, AT(v6.multicast_ttl), 0, 255 },
	{ SOL_IPV6, IPV6_MULTICAST_LOOP, AT(v6.multicast_loop), 0, 1 },
	{ SOL_IPV6, IPV6_MULTICAST_ALL, AT(v6.multicast_all) },
	{ SOL_IPV6, IPV6_MULTICAST_IF, AT(v6.multicast_device), 0, INT_MAX },
	{ SOL_IPV6, IPV6_MTU_DISCOVER, AT(v6.mtu_discovery), IP_PMTUDISC_DONT, IP_PMTUDISC_OMIT },
	{ SOL_IPV6, IPV6_DONTFRAG, AT(v6.dont_fragment) },
	{ SOL_IPV6, IPV6_RECVERR, AT(v6.receive_errors) },
	{ SOL_IPV6, IPV6_RECVPKTINFO, AT(v6.receive_packet_info) },
	{ SOL_IPV6, IPV6_RECVHOPLIMIT, AT(v6.receive_ttl) },
	{ SOL_IPV6, IPV6_RECVTCLASS, AT(v6.receive_tos) },
	{ SOL_IPV6, IPV6_RECVORIGDSTADDR, AT(v6.receive_destination) },
	{ SOL_IPV6, IPV6_FREEBIND, AT(free_bind) },
	{ SOL_IPV6, IPV6_HDRINCL, AT(header_included) },
};
const struct option_table ip_option_table = { rows, ARRAY_SIZE(rows) };

// A level and a name as one case label.
#define V4(name) (name)
#define V6(name) (-(name))

static long option_key(const struct socket *socket, int level, int name, int *key)
{
	if ((level != SOL_IP && (level != SOL_IPV6 || socket->family != AF_INET6)) || name <= 0)
		return -ENOPROTOOPT;
	*key = level == SOL_IP ? V4(name) : V6(name);
	return 0;
}

static struct membership *find_membership(const struct inet_socket *inet, struct ip_address group,
					  int device)
{
	for (size_t i = 0; i < inet->membership_count; i++)
		if (ip_equal(inet->memberships[i].group, group) &&
		    (!device || inet->memberships[i].device == device))
			return &inet->memberships[i];
	return NULL;
}

static bool has_member(const struct net_ns *ns, struct ip_address group, int device)
{
	LIST_FOR_EACH(member, &ns->members, struct datagram_socket, member_node)
		if (find_membership(&member->inet, group, device))
			return true;
	return false;
}

bool inet_hears_group(const struct inet_socket *inet, struct ip_address group, int device)
{
	return ip_equal(group, IPV6_ALL_NODES) ||
	       ip_equal(group, ip_from_v4(htobe32(INADDR_ALLHOSTS_GROUP))) ||
	       find_membership(inet, group, device) ||
	       (inet_options(inet, group)->multicast_all &&
		has_member(inet->socket.ns, group, device));
}

long inet_prepare_memberships(struct inet_socket *inet)
{
	if (inet->memberships)
		return 0;
	inet->memberships = NEW_ARRAY(inet->socket.account, struct membership, MEMBERSHIPS_MAX);
	if (!inet->memberships)
		return -ENOMEM;
	list_append(&inet->socket.ns->members, &datagram_of(&inet->socket)->member_node);
	return 0;
}

static long change_membership(struct inet_socket *inet, struct membership change, bool join)
{
	struct socket *socket = &inet->socket;
	if (socket->type == SOCK_STREAM)
		return -EPROTO;
	if (!ip_is_multicast(change.group))
		return -EINVAL;
	struct egress egress;
	if (join && route_find(socket->ns, change.group, change.device, &egress) < 0)
		return -ENODEV;
	change.device = join ? egress.interface->index : change.device;
	struct membership *known = find_membership(inet, change.group, change.device);
	if (join == (known != NULL))
		return join ? -EADDRINUSE : -EADDRNOTAVAIL;
	if (known) {
		*known = inet->memberships[--inet->membership_count];
		return 0;
	}
	if (inet_prepare_memberships(inet) < 0 || inet->membership_count == MEMBERSHIPS_MAX)
		return -ENOBUFS;
	inet->memberships[inet->membership_count++] = change;
	return 0;
}

// Reads an ip_mreqn, or the ip_mreq that is its beginning.
static long parse_v4_request(const struct net_ns *ns, struct cursor value, struct membership *out)
{
	struct ip_address local;
	TRY(cur_ip(&value, true, &out->group));
	TRY(cur_ip(&value, true, &local));
	if (option_take_int(value, &out->device) < 0)
		out->device = 0;
	if (out->device || ip_is_any(local))
		return 0;
	const struct interface_address *owner = address_owner(ns, local);
	if (!owner)
		return -ENODEV;
	out->device = owner->interface->index;
	return 0;
}

static long set_multicast_interface(struct inet_socket *inet, struct cursor value)
{
	struct ip_mreq padded = { 0 };
	if (value.left < sizeof padded) {
		TRY(cur_bytes(&value, &padded.imr_interface, sizeof padded.imr_interface));
		value = cursor_of(&padded, sizeof padded);
	}
	struct membership request;
	if (parse_v4_request(inet->socket.ns, value, &request) < 0 ||
	    (request.device && !interface_by_index(inet->socket.ns, request.device)))
		return -EADDRNOTAVAIL;
	inet->v4.multicast_device = request.device;
	TRY(cur_skip(&value, offsetof(struct ip_mreq, imr_interface)));
	return option_take_int(value, &inet->multicast_address);
}

static long parse_group_request(struct cursor value, struct membership *out)
{
	struct group_req request;
	TRY(cur_bytes(&value, &request, sizeof request));
	struct socket_address group;
	memcpy(group.bytes, &request.gr_group, sizeof group.bytes);
	out->device = (int)request.gr_interface;
	out->group = ip_from_v4(group.in.sin_addr.s_addr);
	if (group.family == AF_INET6)
		memcpy(&out->group, &group.in6.sin6_addr, sizeof out->group);
	return 0;
}

// IPv4 also takes one byte, and a few options take a missing value for 0.
static long take_number(int key, struct cursor value, int *out)
{
	uint8_t byte = 0;
	if (option_take_int(value, out) == 0)
		return 0;
	if (key > 0 && cur_u8(&value, &byte) == 0) {
		*out = byte;
		return 0;
	}
	*out = 0;
	bool needs_value = key == V4(IP_MULTICAST_TTL) || key == V4(IP_MULTICAST_LOOP) ||
			   key == V4(IP_FREEBIND) || (key < 0 && key != V6(IPV6_DONTFRAG));
	return needs_value ? -EINVAL : 0;
}

static long set_number(struct inet_socket *inet, int key, int level, int name, struct cursor value)
{
	int number;
	TRY(option_load(ip_option_table, inet, level, name, &number)); // whether it exists
	if (inet->socket.type == SOCK_STREAM &&
	    (key == V6(IPV6_MULTICAST_HOPS) || key == V6(IPV6_MULTICAST_IF)))
		return -ENOPROTOOPT;
	TRY(take_number(key, value, &number));
	switch (key) {
	case V4(IP_TTL):
		if (!number)
			return -EINVAL;
		break;
	case V4(IP_TOS):
		number &= inet->socket.type == SOCK_STREAM ? 0xfc : 0xff; // ECN is TCP's own
		if (number != inet->v4.tos) // by its bits for throughput and delay
			WRITE_ONCE(inet->socket.options.priority,
				   ((int[]){ 0, 2, 6, 4 })[number >> 3 & 3]);
		break;
	case V6(IPV6_TCLASS):
		number = number == -1 ? 0 : number;
		number &= inet->socket.type == SOCK_STREAM ? ~3 : ~0;
		break;
	case V4(IP_MULTICAST_TTL):
	case V6(IPV6_MULTICAST_HOPS):
		if (inet->socket.type == SOCK_STREAM)
			return -EINVAL;
		number = number == -1 ? 1 : number;
		break;
	case V6(IPV6_V6ONLY):
		if (inet->port)
			return -EINVAL;
		break;
	case V4(IP_HDRINCL):
	case V6(IPV6_HDRINCL):
		if (inet->socket.type != SOCK_RAW)
			return -ENOPROTOOPT;
		break;
	default:
		break;
	}
	return option_store(ip_option_table, inet, level, name, number);
}

long inet_set_option(struct socket *socket, int level, int name, struct cursor value)
{
	struct inet_socket *inet = inet_of(socket);
	struct membership request;
	int key;
	TRY(option_key(socket, level, name, &key));
	NET_GUARD(socket->ns);
	switch (key) {
	case V4(IP_ADD_MEMBERSHIP):
	case V4(IP_DROP_MEMBERSHIP):
		TRY(parse_v4_request(socket->ns, value, &request));
		return change_membership(inet, request, name == IP_ADD_MEMBERSHIP);
	case V6(IPV6_JOIN_GROUP):
	case V6(IPV6_LEAVE_GROUP):
		TRY(cur_ip(&value, false, &request.group));
		TRY(option_take_int(value, &request.device));
		return change_membership(inet, request, name == IPV6_JOIN_GROUP);
	case V4(MCAST_JOIN_GROUP):
	case V4(MCAST_LEAVE_GROUP):
	case V6(MCAST_JOIN_GROUP):
	case V6(MCAST_LEAVE_GROUP):
		TRY(parse_group_request(value, &request));
		return change_membership(inet, request, name == MCAST_JOIN_GROUP);
	case V4(IP_MULTICAST_IF):
		return set_multicast_interface(inet, value);
	case V4(IP_OPTIONS): // there are never any, so they can only be cleared
		return value.left ? -ENOPROTOOPT : 0;
	default:
		return set_number(inet, key, level, name, value);
	}
}

long inet_get_option(struct socket *socket, int level, int name, struct writer *value)
{
	const struct inet_socket *inet = inet_of(socket);
	struct egress egress;
	int key, number;
	if (option_key(socket, level, name, &key) < 0)
		return socket->family == AF_INET && level != SOL_IP ? -EOPNOTSUPP : -ENOPROTOOPT;
	NET_GUARD(socket->ns);
	switch (key) {
	case V4(IP_OPTIONS):
		return 0;
	case V4(IP_MTU):
	case V6(IPV6_MTU):
		if (!inet->connected ||
		    inet_route(inet, inet->remote.address, socket->options.device, &egress) < 0)
			return -ENOTCONN;
		return option_put_int(value, MIN((int)egress.mtu, IP_LENGTH_MAX + (key < 0)));
	case V4(IP_TTL):
	case V6(IPV6_UNICAST_HOPS):
		number = level == SOL_IP ? inet->v4.ttl : inet->v6.ttl;
		return option_put_int(value,
				      number < 0 ? socket->ns->settings.default_ttl : number);
	default:
		TRY(option_load(ip_option_table, inet, level, name, &number));
		return option_put_int(value, number);
	}
}
