// The options of SOL_IP and SOL_IPV6.
#include <limits.h>

#include "net/core/options.h"
#include "net/inet/datagram.h"

#define AT(field) OPTION_FIELD(struct inet_socket, field)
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
	{ SOL_IP, IP_RECVOPTS, AT(receive_options) },
	{ SOL_IP, IP_TRANSPARENT, AT(transparent) },
	{ SOL_IP, IP_MINTTL, AT(v4.least_ttl), 0, 255 },
	{ SOL_IP, IP_UNICAST_IF, AT(v4.unicast_device), INT_MIN, INT_MAX },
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
	{ SOL_IPV6, IPV6_RECVHOPOPTS, AT(receive_hop_options) },
	{ SOL_IPV6, IPV6_RECVDSTOPTS, AT(receive_end_options) },
	{ SOL_IPV6, IPV6_RECVRTHDR, AT(receive_routing_header) },
	{ SOL_IPV6, IPV6_TRANSPARENT, AT(transparent) },
	{ SOL_IPV6, IPV6_MINHOPCOUNT, AT(v6.least_ttl), 0, 255 },
	{ SOL_IPV6, IPV6_UNICAST_IF, AT(v6.unicast_device), INT_MIN, INT_MAX },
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

static long find_device(const struct net_ns *ns, struct ip_address local, int *device)
{
	if (*device || ip_is_any(local))
		return 0;
	const struct interface_address *owner = address_owner(ns, local);
	if (!owner)
		return -ENODEV;
	*device = owner->interface->index;
	return 0;
}

// Reads an ip_mreqn, or the ip_mreq that is its beginning.
static long parse_v4_request(const struct net_ns *ns, struct cursor value, struct group_change *out)
{
	struct ip_address local;
	TRY(cur_ip(&value, true, &out->group));
	TRY(cur_ip(&value, true, &local));
	if (option_take_int(value, &out->device) < 0)
		out->device = 0;
	return find_device(ns, local, &out->device);
}

static long parse_v4_source_request(const struct net_ns *ns, struct cursor value,
				    struct group_change *out)
{
	struct ip_address local;
	TRY(cur_ip(&value, true, &out->group));
	TRY(cur_ip(&value, true, &local));
	TRY(cur_ip(&value, true, &out->source));
	return cur_end(&value) ?: find_device(ns, local, &out->device);
}

static long set_multicast_interface(struct inet_socket *inet, struct cursor value)
{
	struct ip_mreq padded = { 0 };
	if (value.left < sizeof padded) {
		TRY(cur_bytes(&value, &padded.imr_interface, sizeof padded.imr_interface));
		value = cursor_of(&padded, sizeof padded);
	}
	struct group_change request;
	if (parse_v4_request(inet->socket.ns, value, &request) < 0 ||
	    (request.device && !interface_by_index(inet->socket.ns, request.device)))
		return -EADDRNOTAVAIL;
	inet->v4.multicast_device = request.device;
	TRY(cur_skip(&value, offsetof(struct ip_mreq, imr_interface)));
	return option_take_int(value, &inet->multicast_address);
}

static struct ip_address address_in(const struct sockaddr_storage *storage)
{
	struct socket_address name;
	memcpy(name.bytes, storage, sizeof name.bytes);
	struct ip_address address = ip_from_v4(name.in.sin_addr.s_addr);
	if (name.family == AF_INET6)
		memcpy(&address, &name.in6.sin6_addr, sizeof address);
	return address;
}

// A group_source_req, or the group_req that is its beginning.
static long parse_group_request(struct cursor value, struct group_change *out)
{
	struct group_source_req request = { 0 };
	TRY(cur_bytes(&value, &request,
		      out->kind <= GROUP_LEAVE ? sizeof(struct group_req) : sizeof request));
	out->device = (int)request.gsr_interface;
	out->group = address_in(&request.gsr_group);
	out->source = address_in(&request.gsr_source);
	return 0;
}

// -ENOPROTOOPT for any other option.
static long set_membership(struct inet_socket *inet, int key, struct cursor value)
{
	// By their kind of change.
	static const int of_v4[] = { IP_ADD_MEMBERSHIP,	       IP_DROP_MEMBERSHIP,
				     IP_ADD_SOURCE_MEMBERSHIP, IP_DROP_SOURCE_MEMBERSHIP,
				     IP_BLOCK_SOURCE,	       IP_UNBLOCK_SOURCE };
	static const int of_both[] = { MCAST_JOIN_GROUP,	MCAST_LEAVE_GROUP,
				       MCAST_JOIN_SOURCE_GROUP, MCAST_LEAVE_SOURCE_GROUP,
				       MCAST_BLOCK_SOURCE,	MCAST_UNBLOCK_SOURCE };
	static const int of_v6[ARRAY_SIZE(of_v4)] = { IPV6_JOIN_GROUP, IPV6_LEAVE_GROUP };
	for (struct group_change change = { GROUP_JOIN }; change.kind <= GROUP_UNBLOCK_SOURCE;
	     change.kind++) {
		if (key == V4(of_v4[change.kind]))
			TRY((change.kind <= GROUP_LEAVE
				     ? parse_v4_request
				     : parse_v4_source_request)(inet->socket.ns, value, &change));
		else if (key == V6(of_v6[change.kind]))
			TRY(cur_ip(&value, false, &change.group)
				    ?: option_take_int(value, &change.device));
		else if (key == V4(of_both[change.kind]) || key == V6(of_both[change.kind]))
			TRY(parse_group_request(value, &change));
		else
			continue;
		return inet_change_membership(inet, change);
	}
	return -ENOPROTOOPT;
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
	case V4(IP_UNICAST_IF):
	case V6(IPV6_UNICAST_IF):
		if (number && !interface_by_index(inet->socket.ns, (int)be32toh((uint32_t)number)))
			return -EADDRNOTAVAIL;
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
	int key;
	TRY(option_key(socket, level, name, &key));
	NET_GUARD(socket->ns);
	long result = set_membership(inet, key, value);
	if (result != -ENOPROTOOPT)
		return result;
	switch (key) {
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
