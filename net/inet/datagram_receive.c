// Delivering datagrams and ICMP errors to sockets, and reading them.
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "net/core/save.h"
#include "net/inet/datagram.h"

// It needs struct timespec.
#include <linux/errqueue.h>

struct datagram {
	struct list_node node;
	struct slice data;
	struct endpoint from; // for an error, where the failed packet was going
	struct ip_address to;
	struct ip_address answer_from; // for an error, who reported it
	int device;
	uint8_t ttl, tos;
	uint32_t mark;
	uint32_t dropped_before;
	int64_t arrived_at;
	struct sock_extended_err error;
};

static struct datagram *enqueue(struct datagram_socket *d, struct list *queue,
				const struct packet *packet, struct slice data)
{
	struct socket *socket = &d->inet.socket;
	SCRATCH struct datagram *datagram = NULL;
	struct buffer_request request = { socket->account, USE_SOCKETS, sizeof *datagram + data.len,
					  !d->queued_cost };
	if (d->queued_cost < (size_t)socket->options.receive_buffer && buffer_room(request))
		datagram = NEW(socket->account, struct datagram);
	if (!datagram || slice_keep(socket->account, data, &datagram->data) < 0) {
		d->dropped++;
		return NULL;
	}
	datagram->from.address = packet->source;
	datagram->to = datagram->answer_from = packet->destination;
	datagram->device = packet->interface->index;
	datagram->ttl = packet->ttl;
	datagram->tos = packet->tos;
	datagram->mark = packet->mark;
	datagram->dropped_before = (uint32_t)d->dropped;
	if (socket->options.timestamp || socket->notes_stamps)
		datagram->arrived_at = clock_read(CLOCK_REALTIME);
	d->queued_cost += data.len + MESSAGE_OVERHEAD;
	list_append(queue, &datagram->node);
	return MOVE(datagram);
}

static void deliver(struct inet_socket *inet, const struct packet *packet, uint16_t port,
		    struct slice data)
{
	struct datagram_socket *d = datagram_of(&inet->socket);
	bool is_udp = inet->socket.type == SOCK_DGRAM && packet->protocol == IPPROTO_UDP;
	long kept =
		inet_filter(inet, packet, inet->socket.type == SOCK_RAW && packet_is_v4(packet));
	if (kept < 0) {
		d->dropped += is_udp;
		return;
	}
	data.len = MIN(data.len, (size_t)MAX(kept - (is_udp ? UDP_HEADER : 0), 0));
	struct datagram *datagram = enqueue(d, &d->received, packet, data);
	if (is_udp)
		count_packet(inet->socket.ns, packet,
			     datagram ? UDP_IN_DATAGRAMS : UDP_RECEIVE_BUFFER_ERRORS);
	if (!datagram)
		return;
	datagram->from.port = port;
	struct egress back;
	if (packet->to_group && route_find(inet->socket.ns, packet->source, 0, &back) == 0)
		datagram->answer_from = back.source;
	waitq_wake(&inet->socket.events, POLL_READABLE);
}

static void deliver_segments(struct inet_socket *inet, const struct packet *packet, uint16_t port,
			     struct slice data)
{
	size_t size = packet->segment_size;
	for (; size && data.len > size; data = slice_after(data, size))
		deliver(inet, packet, port, slice_part(data, 0, size));
	deliver(inet, packet, port, data);
}

static bool wants(const struct inet_socket *inet, const struct packet *packet, uint16_t port)
{
	int device = packet->interface->index;
	struct ip_address to = packet->destination;
	return inet_accepts(inet, (struct endpoint){ packet->source, port }, to, device) &&
	       (!ip_is_multicast(to) || inet_hears_group(inet, packet));
}

long udp_parse(const struct packet *packet, struct endpoint *from, struct endpoint *to,
	       struct slice *data)
{
	struct cursor head = packet_head(packet);
	uint16_t len, checksum;
	TRY(cur_be16(&head, &from->port));
	TRY(cur_be16(&head, &to->port));
	TRY(cur_be16(&head, &len));
	TRY(cur_be16(&head, &checksum));
	if (len < UDP_HEADER || len > packet_len(packet))
		return -EINVAL;
	from->address = packet->source;
	to->address = packet->destination;
	*data = slice_part(packet_rest(packet, head), 0, len - UDP_HEADER);
	struct packet stated = *packet;
	stated.payload.len = len - packet->header_len;
	return (!checksum && packet_is_v4(packet)) || packet->checksum_at ||
			       packet_is_intact(&stated)
		       ? 0
		       : -EINVAL;
}

static void refuse(struct net_ns *ns, const struct packet *packet)
{
	count_packet(ns, packet, UDP_NO_PORTS);
	icmp_send_error(ns, packet, ICMP_NO_PORT);
}

void udp_receive(struct net_ns *ns, const struct packet *packet)
{
	struct endpoint from, to;
	struct slice data;
	if (udp_parse(packet, &from, &to, &data) < 0) {
		count_packet(ns, packet, UDP_MALFORMED);
		return;
	}
	if (!packet->to_group) {
		struct inet_socket *inet =
			port_find_receiver(ns, IPPROTO_UDP, from, to, packet->interface->index);
		if (inet_is_for_relay(ns, packet, to.port, inet))
			ns->relay->ops->transmit(ns->relay, packet, to.address);
		else if (inet)
			deliver_segments(inet, packet, from.port, data);
		else if (!inet_is_for_host(ns, from, to.port))
			refuse(ns, packet);
		return;
	}
	const struct list *receivers = port_receivers(ns, IPPROTO_UDP, to.port);
	if (!receivers)
		return;
	LIST_FOR_EACH(inet, receivers, struct inet_socket, port_node)
		if (wants(inet, packet, from.port))
			deliver_segments(inet, packet, from.port, data);
}

void ping_receive(struct net_ns *ns, const struct packet *packet, uint16_t id)
{
	struct inet_socket *inet = port_find_receiver(
		ns, packet->protocol, (struct endpoint){ packet->source, 0 },
		(struct endpoint){ packet->destination, id }, packet->interface->index);
	OWNED_SLICE(data);
	if (inet && packet_flatten(ns->account, packet, false, &data) == 0)
		deliver(inet, packet, 0, data);
}

static bool raw_matches(const struct datagram_socket *d, const struct packet *packet)
{
	return d->inet.socket.protocol == packet->protocol &&
	       d->inet.socket.family == ip_family(packet->destination);
}

static bool is_filtered(const struct datagram_socket *d, const struct packet *packet)
{
	struct cursor head = packet_head(packet);
	uint8_t type;
	if (d->checksum_at >= 0 && !packet_is_v4(packet) && !packet_is_intact(packet))
		return true;
	return cur_u8(&head, &type) == 0 && (d->icmp_filter[type / 32] >> type % 32 & 1);
}

bool raw_receive(struct net_ns *ns, const struct packet *packet)
{
	OWNED_SLICE(data);
	LIST_FOR_EACH(d, &ns->raw_sockets, struct datagram_socket, raw_node) {
		if (!raw_matches(d, packet) || !wants(&d->inet, packet, 0) ||
		    is_filtered(d, packet))
			continue;
		if (!data.chunk &&
		    packet_flatten(ns->account, packet, packet_is_v4(packet), &data) < 0)
			return true;
		deliver(&d->inet, packet, 0, data);
	}
	return data.chunk;
}

static void report_to(struct inet_socket *inet, const struct icmp_report *report, uint16_t port,
		      struct slice data)
{
	struct datagram_socket *d = datagram_of(&inet->socket);
	struct ip_address to = report->quoted.destination;
	const struct ip_options *options = inet_options(inet, to);
	if (report->error == EMSGSIZE) {
		route_lower_mtu(inet->socket.ns, to, report->info);
		if (options->mtu_discovery == IP_PMTUDISC_DONT)
			return;
	}
	if (!options->receive_errors && (!report->hard || !inet->connected))
		return;
	struct datagram *error =
		options->receive_errors ? enqueue(d, &d->errors, report->carrier, data) : NULL;
	if (error) {
		error->answer_from = report->carrier->source;
		error->from = (struct endpoint){ to, port };
		error->error = (struct sock_extended_err){
			.ee_errno = (uint32_t)report->error,
			.ee_origin = ip_is_v4(to) ? SO_EE_ORIGIN_ICMP : SO_EE_ORIGIN_ICMP6,
			.ee_type = report->type,
			.ee_code = report->code,
			.ee_info = report->error == EMSGSIZE ? report->info : 0,
		};
	}
	inet->socket.error = report->error;
	waitq_wake(&inet->socket.events, WAIT_ANY_EVENT);
}

void datagram_report(struct net_ns *ns, const struct icmp_report *report)
{
	const struct packet *quoted = &report->quoted;
	struct endpoint ours = { quoted->source, 0 }, theirs = { quoted->destination, 0 };
	int device = report->carrier->interface->index;
	LIST_FOR_EACH(d, &ns->raw_sockets, struct datagram_socket, raw_node)
		if (raw_matches(d, quoted) && inet_accepts(&d->inet, theirs, ours.address, device))
			report_to(&d->inet, report, 0, quoted->payload);
	struct cursor head = packet_head(quoted);
	uint16_t words[UDP_HEADER / sizeof(uint16_t)];
	bool udp = quoted->protocol == IPPROTO_UDP;
	if (quoted->protocol == IPPROTO_TCP || cur_bytes(&head, words, sizeof words) < 0)
		return;
	ours.port = be16toh(words[udp ? 0 : 2]); // an echo's id is its third word
	theirs.port = udp ? be16toh(words[1]) : 0;
	struct inet_socket *inet = port_find_receiver(ns, quoted->protocol, theirs, ours, device);
	if (inet)
		report_to(inet, report, theirs.port,
			  udp ? packet_rest(quoted, head) : quoted->payload);
}

static void discard(struct datagram_socket *d, struct list *queue, struct datagram *datagram)
{
	list_remove(queue, &datagram->node);
	d->queued_cost -= datagram->data.len + MESSAGE_OVERHEAD;
	slice_put(&datagram->data);
	mem_free(datagram);
}

void datagram_purge_locked(struct datagram_socket *d)
{
	LIST_FOR_EACH(datagram, &d->received, struct datagram, node)
		discard(d, &d->received, datagram);
	LIST_FOR_EACH(datagram, &d->errors, struct datagram, node)
		discard(d, &d->errors, datagram);
}

static void describe(struct inet_socket *inet, const struct datagram *datagram,
		     struct message *message)
{
	bool v4 = ip_is_v4(datagram->to);
	const struct ip_options *options = inet_options(inet, datagram->to);
	if (message->address)
		*message->address =
			inet_show(inet->socket.family, datagram->from, datagram->device);
	control_put_timestamp(message, &inet->socket, datagram->arrived_at);
	if (inet->socket.options.tells_drops && datagram->dropped_before)
		control_put_int(message, SOL_SOCKET, SO_RXQ_OVFL, (int)datagram->dropped_before);
	if (inet->socket.options.tells_mark)
		control_put_int(message, SOL_SOCKET, SO_MARK, (int)datagram->mark);
	if (inet->v6.receive_packet_info) {
		struct in6_pktinfo info = { .ipi6_ifindex = (unsigned)datagram->device };
		memcpy(&info.ipi6_addr, &datagram->to, sizeof info.ipi6_addr);
		control_put(message, SOL_IPV6, IPV6_PKTINFO, &info, sizeof info);
	}
	if (v4 && options->receive_packet_info) {
		struct in_pktinfo info = { datagram->device,
					   { datagram->answer_from.words[3] },
					   { datagram->to.words[3] } };
		control_put(message, SOL_IP, IP_PKTINFO, &info, sizeof info);
	}
	int level = v4 ? SOL_IP : SOL_IPV6;
	if (options->receive_ttl)
		control_put_int(message, level, v4 ? IP_TTL : IPV6_HOPLIMIT, datagram->ttl);
	if (options->receive_tos && v4)
		control_put(message, level, IP_TOS, &datagram->tos, sizeof datagram->tos);
	else if (options->receive_tos)
		control_put_int(message, level, IPV6_TCLASS, datagram->tos);
	if (options->receive_destination) {
		struct endpoint to = { datagram->to, inet->local.port };
		struct socket_address shown =
			inet_show(ip_family(to.address), to, datagram->device);
		control_put(message, level, v4 ? IP_ORIGDSTADDR : IPV6_ORIGDSTADDR, shown.bytes,
			    shown.len);
	}
}

static void describe_error(const struct socket *socket, const struct datagram *datagram,
			   struct message *message)
{
	struct socket_address offender = inet_show(
		socket->family, (struct endpoint){ datagram->answer_from, 0 }, datagram->device);
	uint8_t bytes[sizeof datagram->error + sizeof offender.in6];
	memcpy(bytes, &datagram->error, sizeof datagram->error);
	memcpy(bytes + sizeof datagram->error, offender.bytes, offender.len);
	bool v4 = socket->family == AF_INET;
	control_put(message, v4 ? SOL_IP : SOL_IPV6, v4 ? IP_RECVERR : IPV6_RECVERR, bytes,
		    sizeof datagram->error + offender.len);
	message->result_flags |= MSG_ERRQUEUE;
}

// Gives 1 and the data, or 0 at the end.
static long take_next(struct datagram_socket *d, struct message *message, struct slice *data)
{
	struct socket *socket = &d->inet.socket;
	bool errors = message->flags & MSG_ERRQUEUE;
	struct list *queue = errors ? &d->errors : &d->received;
	GUARD(socket->lock);
	if (!errors)
		TRY(socket_take_error_locked(socket));
	struct datagram *datagram = LIST_FIRST_ITEM(queue, struct datagram, node);
	size_t skipped = message->peek_offset;
	for (; datagram && skipped && skipped >= datagram->data.len;
	     datagram = ITEM_OF(datagram->node.next, struct datagram, node))
		skipped -= datagram->data.len;
	if (!datagram) {
		bool would_sleep = !errors && !(message->flags & MSG_DONTWAIT);
		return would_sleep && (socket->shutdown & SHUT_RECEIVE) ? 0 : -EAGAIN;
	}
	*data = slice_get(slice_after(datagram->data, skipped));
	describe(&d->inet, datagram, message);
	if (errors) {
		describe_error(socket, datagram, message);
		const struct datagram *next = ITEM_OF(datagram->node.next, struct datagram, node);
		socket->error = next ? (int)next->error.ee_errno : 0;
	}
	if (errors || !(message->flags & MSG_PEEK))
		discard(d, queue, datagram);
	return 1;
}

long datagram_receive(struct socket *socket, struct message *message)
{
	OWNED_SLICE(data);
	if (!TRY(take_next(datagram_of(socket), message, &data)))
		return 0;
	return message_deliver(message, data.data, data.len);
}

long datagram_measure(struct socket *socket, unsigned request)
{
	const struct datagram_socket *d = datagram_of(socket);
	const struct datagram *first = LIST_FIRST_ITEM(&d->received, struct datagram, node);
	if (request == SIOCOUTQ)
		return (long)d->held.len;
	if (request != SIOCINQ)
		return -ENOTTY;
	return first ? (long)first->data.len : 0;
}

long datagram_queue_snapshot(struct snapshot *s, struct datagram_socket *d, struct list *queue)
{
	for (struct list_node *node = queue->first; TRY(snapshot_flag(s, node));
	     node = node ? node->next : NULL) {
		struct datagram *it =
			ITEM_OF(node, struct datagram, node) ?: NEW(s->account, struct datagram);
		if (!it)
			return -ENOMEM;
		TRY(snapshot_slice(s, &it->data, 2 * IP_LENGTH_MAX));
		TRY(snapshot_endpoint(s, &it->from));
		TRY(snapshot_ip(s, &it->to) ?: snapshot_ip(s, &it->answer_from));
		TRY(SNAP(s, it->device, it->ttl, it->tos, it->dropped_before, it->arrived_at));
		TRY(s->version < 2 ? 0 : SNAP(s, it->mark));
		TRY(SNAP_CHECK(s, it->arrived_at >= 0));
		TRY(snapshot_bytes(s, &it->error, sizeof it->error));
		TRY(SNAP_CHECK(s, it->error.ee_errno <= EHWPOISON));
		if (s->loading) {
			d->queued_cost += it->data.len + MESSAGE_OVERHEAD;
			list_append(queue, &it->node);
		}
	}
	return 0;
}
