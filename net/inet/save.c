// IP sockets in a snapshot: what they all have, and the rest of a datagram socket.
#include "net/core/save.h"
#include "net/inet/datagram.h"

static long code_memberships(struct snapshot *s, struct inet_socket *inet)
{
	size_t count = inet->membership_count;
	TRY(SNAP(s, count) ?: SNAP_CHECK(s, count <= MEMBERSHIPS_MAX));
	if (count && s->loading)
		TRY(SNAP_CHECK(s, inet->socket.type != SOCK_STREAM)
			    ?: inet_prepare_memberships(inet));
	inet->membership_count = count;
	for (size_t i = 0; i < count; i++) {
		struct membership *it = &inet->memberships[i];
		TRY(snapshot_ip(s, &it->group) ?: SNAP(s, it->device));
		if (s->version >= 2)
			TRY(SNAP(s, it->includes, it->source_count)
				    ?: SNAP_CHECK(s, it->source_count <= SOURCES_MAX));
		for (size_t source = 0; source < it->source_count; source++)
			TRY(snapshot_ip(s, &it->sources[source]));
	}
	return 0;
}

long inet_snapshot(struct snapshot *s, struct inet_socket *inet)
{
	struct socket *socket = &inet->socket;
	TRY(snapshot_socket_fields(s, socket));
	TRY(snapshot_options(s, ip_option_table, inet));
	TRY(code_memberships(s, inet));
	TRY(snapshot_endpoint(s, &inet->local));
	TRY(snapshot_endpoint(s, &inet->remote));
	bool has_port = inet->port, shares_port = inet->port_is_shared;
	TRY(SNAP(s, inet->v4.multicast_device, inet->address_is_chosen, inet->port_is_chosen,
		 has_port, shares_port));
	bool v4 = ip_is_v4(inet->remote.address);
	bool takes_v4 = socket->type != SOCK_RAW && socket->protocol != IPPROTO_ICMPV6;
	TRY(SNAP_CHECK(s, socket->family == AF_INET ? v4 && ip_is_v4(inet->local.address)
						    : !v4 || takes_v4));
	TRY(SNAP_CHECK(s, !has_port || (inet->local.port && socket->type != SOCK_RAW)));
	return s->loading && has_port ? port_take(inet, inet->local.port, shares_port) : 0;
}

long datagram_snapshot(struct snapshot *s, struct datagram_socket *d)
{
	if (d->held.chunk)
		return snapshot_refuse(
			s, "a UDP socket holds part of a datagram, under UDP_CORK or MSG_MORE");
	TRY(inet_snapshot(s, &d->inet));
	TRY(snapshot_options(s, udp_option_table, d));
	TRY(SNAP(s, d->inet.connected, d->dropped, d->checksum_at));
	TRY(SNAP_CHECK(s,
		       d->checksum_at == -1 || (d->checksum_at >= 0 && d->checksum_at % 2 == 0)));
	TRY(snapshot_bytes(s, d->icmp_filter, sizeof d->icmp_filter));
	return datagram_queue_snapshot(s, d, &d->received)
		       ?: datagram_queue_snapshot(s, d, &d->errors);
}
