// Sending datagrams. A link drops what it cannot take, so a send waits only for memory.
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>

#include "net/inet/datagram.h"

enum { SEGMENTS_MAX = 128 };

static long take_number(struct cursor value, int min, int *out)
{
	TRY(cur_bytes(&value, out, sizeof *out));
	return *out >= min && *out <= UINT8_MAX ? cur_end(&value) : -EINVAL;
}

static long take_packet_info(const struct inet_socket *inet, const struct control_header *header,
			     struct send_plan *plan)
{
	const struct net_ns *ns = inet->socket.ns;
	struct cursor value = header->data;
	int device;
	if (header->level == SOL_IP) {
		TRY(cur_bytes(&value, &device, sizeof device));
		TRY(cur_ip(&value, true, &plan->source));
	} else {
		TRY(cur_bytes(&value, &plan->source, sizeof plan->source));
		TRY(cur_bytes(&value, &device, sizeof device));
	}
	if (device && !interface_by_index(ns, device))
		return -ENODEV;
	plan->device = device ? device : plan->device;
	if (ip_is_any(plan->source))
		return 0;
	return ip_is_v4(plan->source) == ip_is_v4(plan->to.address) &&
			       (inet->transparent || address_owner(ns, plan->source))
		       ? 0
		       : -EINVAL;
}

static long take_control(const struct inet_socket *inet, const struct control_header *header,
			 struct send_plan *plan)
{
	bool v4 = header->level == SOL_IP;
	if (header->type == (v4 ? IP_PKTINFO : IPV6_PKTINFO))
		return take_packet_info(inet, header, plan);
	if (header->type == (v4 ? IP_TTL : IPV6_HOPLIMIT))
		return take_number(header->data, v4 ? 1 : -1, &plan->ttl);
	if (v4 && header->type == IP_TOS && header->data.left == 1) {
		plan->tos = header->data.at[0];
		return 0;
	}
	if (header->type == (v4 ? IP_TOS : IPV6_TCLASS))
		return take_number(header->data, v4 ? 0 : -1, &plan->tos);
	int flag;
	if (v4 || header->type != IPV6_DONTFRAG || take_number(header->data, 0, &flag) < 0 ||
	    flag > 1)
		return -EINVAL;
	plan->dont_fragment = flag;
	return 0;
}

static long take_segment_size(const struct control_header *header, struct send_plan *plan)
{
	struct cursor value = header->data;
	TRY(cur_le16(&value, &plan->segment_size));
	return header->type == UDP_SEGMENT ? cur_end(&value) : -EINVAL;
}

// UDP over IPv6 has rules of its own for other families.
static long is_addressed(const struct inet_socket *inet, const struct socket_address *address)
{
	if (!address || inet->socket.family != AF_INET6 || inet->socket.protocol != IPPROTO_UDP)
		return address != NULL;
	if (address->len < sizeof address->family)
		return -EINVAL;
	if (address->family == AF_INET)
		return inet->v6_only ? -ENETUNREACH : true;
	return address->family == AF_INET6 ? true : address->family == AF_UNSPEC ? false : -EINVAL;
}

static long make_plan(const struct datagram_socket *d, const struct message *message,
		      struct send_plan *plan)
{
	const struct inet_socket *inet = &d->inet;
	const struct socket *socket = &inet->socket;
	*plan = (struct send_plan){ .to = inet->remote,
				    .device = socket->options.device,
				    .ttl = -1,
				    .tos = -1,
				    .segment_size = (uint16_t)d->segment_size };
	if (TRY(is_addressed(inet, message->address))) {
		TRY(inet_parse_destination(inet, message->address, &plan->to, &plan->device));
		if (socket->protocol == IPPROTO_UDP && socket->type == SOCK_DGRAM && !plan->to.port)
			return -EINVAL;
	} else if (!inet->connected) {
		return -EDESTADDRREQ;
	}
	bool v4 = ip_is_v4(plan->to.address);
	if (v4 && socket->family == AF_INET6 && !plan->to.port && socket->type == SOCK_DGRAM)
		return -EINVAL;
	plan->dont_fragment = !v4 && inet->v6.dont_fragment;
	struct cursor control = message->control_in;
	struct control_header header;
	while (TRY(control_next(&control, &header)))
		if (header.level == (v4 ? SOL_IP : SOL_IPV6) ||
		    (header.level == SOL_IPV6 && header.type == IPV6_PKTINFO))
			TRY(take_control(inet, &header, plan));
		else if (header.level == SOL_UDP && socket->protocol == IPPROTO_UDP &&
			 socket->type == SOCK_DGRAM)
			TRY(take_segment_size(&header, plan));
	return 0;
}

struct packet udp_packet(struct endpoint from, struct endpoint to, struct slice data)
{
	struct packet packet = { .source = from.address,
				 .destination = to.address,
				 .protocol = IPPROTO_UDP,
				 .checksum_at = UDP_CHECKSUM_AT,
				 .header_len = UDP_HEADER,
				 .payload = data };
	uint16_t header[] = { htobe16(from.port), htobe16(to.port),
			      htobe16((uint16_t)(UDP_HEADER + data.len)) };
	memcpy(packet.header, header, sizeof header);
	return packet;
}

// The payload is still the sender's alone, so it may be changed.
static long fill_checksum(struct packet *packet, size_t at)
{
	uint16_t checksum = 0;
	if (at + sizeof checksum > packet->payload.len)
		return -EINVAL;
	memcpy(packet->payload.data + at, &checksum, sizeof checksum);
	checksum = packet_checksum(packet);
	memcpy(packet->payload.data + at, &checksum, sizeof checksum);
	return 0;
}

static long build(const struct datagram_socket *d, struct endpoint from, struct endpoint to,
		  struct slice data, struct packet *out)
{
	const struct socket *socket = &d->inet.socket;
	if (socket->type == SOCK_DGRAM && socket->protocol == IPPROTO_UDP) {
		*out = udp_packet(from, to, data);
		return 0;
	}
	*out = (struct packet){ .source = from.address,
				.destination = to.address,
				.protocol = (uint8_t)socket->protocol,
				.payload = data };
	if (socket->type == SOCK_RAW)
		return d->checksum_at < 0 ? 0 : fill_checksum(out, (size_t)d->checksum_at);
	uint8_t request = ip_is_v4(to.address) ? ICMP_ECHO : ICMP6_ECHO_REQUEST;
	if (data.len < ECHO_HEADER || data.data[0] != request || data.data[1])
		return -EINVAL;
	uint16_t id = htobe16(from.port);
	memcpy(data.data + ECHO_ID_AT, &id, sizeof id);
	return fill_checksum(out, ECHO_CHECKSUM_AT);
}

static long send_from(const struct socket *socket, struct packet *packet,
		      const struct egress *egress)
{
	packet->sender = socket;
	packet->mark = (uint32_t)socket->options.mark;
	return ip_send(socket->ns, packet, egress);
}

static long send_with_header(const struct socket *socket, struct slice data,
			     const struct egress *egress)
{
	struct net_ns *ns = socket->ns;
	struct packet packet;
	TRY(ip_parse(data, IP_FROM_SOCKET, &packet));
	if (packet_is_v4(&packet) != ip_is_v4(egress->next_hop))
		return -EINVAL;
	if (data.len > egress->mtu)
		return -EMSGSIZE;
	if (ip_is_any(packet.source))
		packet.source = egress->source;
	packet.is_local = egress->interface == ns->loopback && address_owner(ns, egress->next_hop);
	return send_from(socket, &packet, egress);
}

static long transmit_one(struct datagram_socket *d, const struct send_plan *plan, struct slice data)
{
	const struct inet_socket *inet = &d->inet;
	struct net_ns *ns = inet->socket.ns;
	struct egress egress;
	TRY(inet_route(inet, plan->to.address, plan->device, &egress));
	if (egress.broadcast && !inet->socket.options.broadcast)
		return -EACCES;
	if (inet->header_included)
		return send_with_header(&inet->socket, data, &egress);
	struct endpoint from = { ip_is_any(plan->source) ? egress.source : plan->source,
				 inet->local.port };
	struct packet packet;
	TRY(build(d, from, plan->to, data, &packet));
	const struct ip_options *options = inet_options(inet, plan->to.address);
	bool multicast = ip_is_multicast(plan->to.address);
	int ttl = plan->ttl >= 0 ? plan->ttl : multicast ? options->multicast_ttl : options->ttl;
	packet.ttl = (uint8_t)MAX(ttl, 0);
	packet.tos = (uint8_t)(plan->tos >= 0 ? plan->tos : options->tos);
	if (options->mtu_discovery >= IP_PMTUDISC_PROBE)
		egress.mtu = egress.interface->mtu;
	bool fits = ip_header_size(plan->to.address) + packet_len(&packet) <= egress.mtu;
	packet.dont_fragment = plan->dont_fragment || options->mtu_discovery == IP_PMTUDISC_DO ||
			       options->mtu_discovery == IP_PMTUDISC_PROBE ||
			       (options->mtu_discovery == IP_PMTUDISC_WANT && fits);
	if (ttl || !multicast || egress.interface == ns->loopback)
		TRY(send_from(&inet->socket, &packet, &egress));
	if (egress.interface != ns->loopback &&
	    (egress.broadcast || (multicast && options->multicast_loop)))
		ip_loop(egress.interface, &packet);
	return 0;
}

static long transmit(struct datagram_socket *d, const struct send_plan *plan, struct slice data)
{
	size_t size = plan->segment_size;
	if (!size || data.len <= size)
		return transmit_one(d, plan, data);
	if (data.len > ip_payload_max(plan->to.address) - UDP_HEADER)
		return -EMSGSIZE;
	if (data.len > size * SEGMENTS_MAX)
		return -EINVAL;
	struct send_plan unfragmented = *plan;
	unfragmented.dont_fragment = true;
	for (size_t at = 0; at < data.len; at += size)
		TRY(transmit_one(d, &unfragmented, slice_part(data, at, MIN(size, data.len - at))));
	return 0;
}

long datagram_flush_locked(struct datagram_socket *d)
{
	OWNED_SLICE(data);
	data = slice_move(&d->held);
	return transmit(d, &d->held_plan, data);
}

static long hold(struct datagram_socket *d, struct slice more)
{
	OWNED_SLICE(held);
	held = slice_move(&d->held);
	if (held.len + more.len > ip_payload_max(d->held_plan.to.address) - UDP_HEADER)
		return -EMSGSIZE;
	return slice_join(d->inet.socket.account, slice_cursor(held), slice_cursor(more), &d->held);
}

// What Linux looks at before it reads the data.
static long prepare_locked(struct datagram_socket *d, const struct message *message)
{
	struct socket *socket = &d->inet.socket;
	if (!d->held.chunk)
		TRY(make_plan(d, message, &d->held_plan));
	TRY(socket_take_error_locked(socket));
	bool heeds_shutdown = socket->type != SOCK_RAW || d->inet.header_included; // as on Linux
	return heeds_shutdown && (socket->shutdown & SHUT_SEND) ? -EPIPE : 0;
}

static long send_locked(struct datagram_socket *d, const struct message *message, struct slice data)
{
	struct socket *socket = &d->inet.socket;
	TRY(prepare_locked(d, message));
	bool more = socket->protocol == IPPROTO_UDP && (d->corked || (message->flags & MSG_MORE));
	if (!more && !d->held.chunk)
		return transmit(d, &d->held_plan, data);
	TRY(hold(d, data));
	return more ? 0 : datagram_flush_locked(d);
}

static long fetch_data(struct socket *socket, struct message *message, struct slice *out)
{
	size_t len = message->data->left;
	if (len > IP_LENGTH_MAX)
		return -EMSGSIZE;
	if (message->flags & MSG_OOB)
		return -EOPNOTSUPP;
	TRY(slice_new(socket->account, len, out));
	return message_fetch(message, out->data, len);
}

long datagram_send(struct socket *socket, const struct socket_caller *caller,
		   struct message *message)
{
	struct datagram_socket *d = datagram_of(socket);
	size_t len = message->data->left;
	OWNED_SLICE(data);
	long fetched = fetch_data(socket, message, &data);
	NET_GUARD(socket->ns);
	// As on Linux, even a send that fails takes a port.
	bool has_port = socket->type == SOCK_RAW || d->inet.port || port_bind(&d->inet, 0) == 0;
	// IPv6 looks at the destination before the length.
	if (fetched == -EMSGSIZE && socket->family == AF_INET6 && !d->held.chunk)
		TRY(make_plan(d, message, &d->held_plan));
	if (fetched == -EFAULT)
		TRY(prepare_locked(d, message));
	if (fetched == -ENOBUFS)
		return backpressure_stall(
			&socket->pressure, &socket->events,
			(struct buffer_request){ socket->account, USE_SOCKETS, len + 1, true });
	TRY(fetched);
	long result = has_port ? send_locked(d, message, data) : -ENOBUFS;
	if (result < 0)
		iobuf_rewind(message->data, len);
	return result < 0 ? result : (long)len;
}
