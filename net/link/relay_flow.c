#include "net/link/relay_flow.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <sys/epoll.h>
#include <sys/uio.h>

#include "base/gofer_protocol.h"
#include "base/host_epoch.h"
#include "net/inet/datagram.h"

enum { HELD_MAX = 16, SLICES_PER_FRAME = 16, STAND_IN_BUFFER = 256 << 10 };
// An association ends when it has been idle too long. When there are too many, the longest idle
// ends.
enum { ASSOCIATIONS_MAX = RELAY_FLOWS_MAX / 2 };
enum { FLOWS_SPARE = 256 }; // an ended flow counts until it is reaped
#define ASSOCIATION_LIFE (120 * SECOND)
#define DNS_ASSOCIATION_LIFE (10 * SECOND)

static struct net_ns *ns_of(const struct flow *flow)
{
	return flow->relay->interface.ns;
}

static long send_frame(const struct flow *flow, uint8_t kind, const struct slice *slices,
		       size_t count)
{
	struct iovec parts[1 + SLICES_PER_FRAME] = { { &kind, sizeof kind } };
	for (size_t i = 0; i < count; i++)
		parts[1 + i] = (struct iovec){ slices[i].data, slices[i].len };
	return TRY(gofer_send(flow->watch.fd, parts, 1 + count, HOSTFD_NONE)) - (long)sizeof kind;
}

// Gives the frame's kind and lends its data, or -EPIPE once the gofer has closed the flow.
static long receive_frame(struct flow *flow, struct slice *data)
{
	struct slice *buffer = &flow->relay->buffer;
	if (buffer->chunk && buffer->chunk->ref.count > 1)
		slice_put(buffer);
	if (!buffer->chunk)
		TRY(slice_new(ns_of(flow)->account, RELAY_FRAME_MAX, buffer));
	uint8_t kind;
	struct iovec parts[] = { { &kind, sizeof kind }, { buffer->data, buffer->len } };
	long len = relay_receive_frame(flow->watch.fd, parts);
	flow->readable = len != -EAGAIN;
	if (flow->readable)
		host_epoch_end();
	if (!TRY(len))
		return -EPIPE;
	*data = slice_part(*buffer, 0, (size_t)len - sizeof kind);
	return kind;
}

static long pump_to_guest(struct flow *flow)
{
	struct tcp_socket *tcp = flow->tcp;
	while (flow->readable && !flow->got_end && tcp_is_connected(tcp)) {
		tcp->tx.wants_room = !tcp_send_room(tcp);
		if (tcp->tx.wants_room)
			break;
		struct slice data;
		flow->got_end = TRY(receive_frame(flow, &data)) == RELAY_END;
		if (flow->got_end)
			tcp_send_fin(tcp);
		else
			TRY(byte_queue_append(&tcp->tx.unsent, tcp->inet.socket.account, data));
		tcp_output(tcp);
	}
	return 0;
}

static long pump_to_host(struct flow *flow)
{
	struct tcp_socket *tcp = flow->tcp;
	while (tcp->rx.queue.len) {
		struct slice slices[SLICES_PER_FRAME];
		size_t count = byte_queue_peek(&tcp->rx.queue, 0, RELAY_FRAME_MAX, slices,
					       ARRAY_SIZE(slices));
		tcp_consume(tcp, (size_t)TRY(send_frame(flow, RELAY_DATA, slices, count)));
	}
	if (tcp->rx.fin_seen && !tcp->rx.fin_relayed) {
		TRY(send_frame(flow, RELAY_END, NULL, 0));
		tcp->rx.fin_relayed = true;
	}
	return 0;
}

// In another namespace, only its segments can tell.
static bool guest_has_closed(const struct flow *flow)
{
	if (!flow->is_direct)
		return tcp_is_closed(flow->tcp);
	const struct tcp_socket *guest = tcp_find_peer(flow->tcp);
	return !guest || (!guest->owned && !guest->listener);
}

// A flow ends once the guest has closed and all its data has gone to the gofer. The host's kernel
// then finishes the connection.
static void pump_stream(struct flow *flow)
{
	struct tcp_socket *tcp = flow->tcp;
	flow->is_direct = flow->is_direct || tcp_find_peer(flow->tcp);
	if (flow->watch.fd.raw < 0 && guest_has_closed(flow)) {
		flow->relay->cancel(flow);
		flow_end(flow);
		return;
	}
	long down = pump_to_guest(flow);
	long up = flow->watch.fd.raw < 0 ? 0 : pump_to_host(flow);
	// If the gofer has closed the flow, what it sent before is still to be delivered.
	bool delivered = !tcp_is_connected(tcp) || (flow->got_end && !tcp->tx.unsent.len);
	if ((down < 0 && down != -EAGAIN) || (up < 0 && up != -EAGAIN && delivered)) {
		tcp_abort(tcp, 0);
		flow_end(flow);
	} else if (up == 0 && (tcp_is_closed(tcp) || (tcp->rx.fin_relayed &&
						      (flow->got_end || guest_has_closed(flow))))) {
		flow_end(flow);
	}
}

static void keep_alive(struct flow *flow)
{
	int64_t life = flow->far.port == DNS_PORT ? DNS_ASSOCIATION_LIFE : ASSOCIATION_LIFE;
	net_timer_set(ns_of(flow), &flow->idle, ns_of(flow)->now + life);
	list_remove(&flow->relay->associations_by_use, &flow->use_node);
	list_append(&flow->relay->associations_by_use, &flow->use_node);
}

static void arrive(const struct flow *flow, const struct packet *packet)
{
	struct net_ns *ns = ns_of(flow);
	link_note_packet(ip_is_loopback(packet->source) ? ns->loopback : ns->relay, packet, false);
	ip_loop(ns->relay, packet);
}

// The host has sent the request under an identifier of its own.
static long receive_echo(struct flow *flow, struct slice data)
{
	struct packet packet = { .source = flow->far.address,
				 .destination = flow->guest.address,
				 .protocol = flow->protocol,
				 .ttl = (uint8_t)ns_of(flow)->settings.default_ttl,
				 .header_len = ECHO_HEADER };
	struct cursor head = slice_cursor(data);
	TRY(cur_bytes(&head, packet.header, ECHO_HEADER));
	packet.payload = slice_after(data, ECHO_HEADER);
	uint16_t id = htobe16(flow->guest.port), checksum = 0;
	memcpy(packet.header + ECHO_ID_AT, &id, sizeof id);
	memcpy(packet.header + ECHO_CHECKSUM_AT, &checksum, sizeof checksum);
	checksum = packet_checksum(&packet);
	memcpy(packet.header + ECHO_CHECKSUM_AT, &checksum, sizeof checksum);
	arrive(flow, &packet);
	return 0;
}

static long receive_datagram(struct flow *flow, struct slice data)
{
	size_t header = flow->protocol == IPPROTO_UDP ? UDP_HEADER : 0;
	if (header + data.len > ip_payload_max(flow->guest.address))
		return -EMSGSIZE;
	OWNED_SLICE(kept);
	TRY(slice_keep(ns_of(flow)->account, data, &kept));
	if (flow->protocol != IPPROTO_UDP)
		return receive_echo(flow, kept);
	struct packet packet = udp_packet(flow->far, flow->guest, kept);
	packet.ttl = (uint8_t)ns_of(flow)->settings.default_ttl;
	arrive(flow, &packet);
	return 0;
}

static void pump_datagram(struct flow *flow)
{
	struct slice data;
	long kind = receive_frame(flow, &data);
	if (kind < 0 && kind != -EAGAIN)
		flow_refuse(flow, ECONNREFUSED);
	if (kind < 0)
		return;
	IGNORE(receive_datagram(flow, data));
	keep_alive(flow);
	net_defer(ns_of(flow), &flow->pump);
}

static void pump(struct net_ns *ns, struct net_work *work)
{
	struct flow *flow = container_of(work, struct flow, pump);
	(flow->tcp ? pump_stream : pump_datagram)(flow);
}

static void on_host_event(struct poller_watch *watch, uint32_t events)
{
	struct flow *flow = container_of(watch, struct flow, watch);
	NET_GUARD(ns_of(flow));
	flow->readable |= (events & ~(uint32_t)EPOLLOUT) != 0;
	if (!flow->ended)
		net_defer(ns_of(flow), &flow->pump);
}

// TCP wakes its sockets only under the namespace's lock.
static void on_tcp_event(struct wait_entry *entry, uint32_t events)
{
	struct flow *flow = container_of(entry, struct flow, tcp_events);
	net_defer(ns_of(flow), &flow->pump);
}

static void on_idle(struct net_ns *ns, struct net_timer *timer)
{
	flow_end(container_of(timer, struct flow, idle));
}

// This cannot be part of flow_end, because the watch's callback may be waiting for the lock.
static void reap(struct timer *reaper)
{
	SCRATCH struct flow *flow = container_of(reaper, struct flow, reaper);
	poller_remove(&flow->watch);
	GUARD(&net_mutex);
	hostfd_close(&flow->watch.fd);
	flow->relay->flow_count--;
}

static uint64_t association_hash(struct endpoint guest, struct endpoint far)
{
	return hash_bytes(&far.address, sizeof far.address, (uint64_t)guest.port << 16 | far.port);
}

struct flow *flow_find_association(struct relay *relay, uint8_t protocol, struct endpoint guest,
				   struct endpoint far)
{
	HASH_FOR_EACH(flow, &relay->associations, association_hash(guest, far), struct flow,
		      association_node)
		if (flow->protocol == protocol && endpoint_equal(flow->guest, guest) &&
		    endpoint_equal(flow->far, far))
			return flow;
	return NULL;
}

// Nothing tells us when a UDP socket is closed, so we look as the limit comes near.
static void end_closed_associations(struct relay *relay)
{
	LIST_FOR_EACH(flow, &relay->associations_by_use, struct flow, use_node)
		if (flow->protocol == IPPROTO_UDP && flow->watch.fd.raw >= 0 &&
		    !port_receivers(ns_of(flow), IPPROTO_UDP, flow->guest.port))
			flow_end(flow);
}

struct flow *flow_new(struct relay *relay, uint8_t protocol, struct endpoint guest,
		      struct endpoint far)
{
	if (relay->flow_count >= RELAY_FLOWS_MAX - FLOWS_SPARE)
		end_closed_associations(relay);
	struct flow *flow = relay->flow_count < RELAY_FLOWS_MAX
				    ? NEW(relay->interface.ns->account, struct flow)
				    : NULL;
	if (!flow)
		return NULL;
	*flow = (struct flow){ .relay = relay,
			       .protocol = protocol,
			       .guest = guest,
			       .far = far,
			       .watch = { HOSTFD_NONE, on_host_event },
			       .pump.run = pump,
			       .reaper.fire = reap,
			       .tcp_events = { .events = WAIT_ANY_EVENT, .notify = on_tcp_event },
			       .idle.fire = on_idle };
	relay->flow_count++;
	if (protocol != IPPROTO_TCP) {
		if (relay->associations.count == ASSOCIATIONS_MAX)
			flow_end(LIST_FIRST_ITEM(&relay->associations_by_use, struct flow,
						 use_node));
		hash_insert(&relay->associations, &flow->association_node,
			    association_hash(guest, far));
		keep_alive(flow);
	}
	return flow;
}

void flow_set_tcp(struct flow *flow, struct tcp_socket *tcp)
{
	struct socket_options *options = &tcp->inet.socket.options;
	options->send_buffer = STAND_IN_BUFFER;
	options->receive_buffer = 2 * STAND_IN_BUFFER;
	options->send_buffer_is_set = options->receive_buffer_is_set = true;
	tcp->options.no_delay = true;
	flow->tcp = tcp;
	flow->is_direct = tcp_find_peer(flow->tcp);
	// A guest whose link has been deleted sends no reset.
	options->keep_alive = !flow->is_direct;
	waitq_add(&tcp->inet.socket.events, &flow->tcp_events);
}

long flow_parse_datagram(const struct packet *packet, struct endpoint *from, struct endpoint *to,
			 struct slice *data)
{
	if (packet->protocol == IPPROTO_UDP)
		return udp_parse(packet, from, to, data);
	bool v4 = packet_is_v4(packet);
	struct cursor head = slice_cursor(packet->payload);
	uint8_t type;
	*from = (struct endpoint){ packet->source, 0 };
	*to = (struct endpoint){ packet->destination, 0 };
	*data = packet->payload;
	TRY(cur_u8(&head, &type));
	TRY(cur_skip(&head, ECHO_ID_AT - sizeof type));
	TRY(cur_be16(&head, &from->port));
	return packet->protocol == icmp_protocol(v4) && !packet->header_len &&
			       type == (v4 ? ICMP_ECHO : ICMP6_ECHO_REQUEST)
		       ? 0
		       : -EPROTONOSUPPORT;
}

void flow_send_datagram(struct flow *flow, const struct packet *packet)
{
	struct endpoint from, to;
	struct slice data;
	keep_alive(flow);
	if (flow->watch.fd.raw >= 0) {
		if (flow_parse_datagram(packet, &from, &to, &data) == 0)
			IGNORE(send_frame(flow, RELAY_DATA, &data, 1));
		return;
	}
	struct packet *held =
		flow->held_count < HELD_MAX ? packet_clone(ns_of(flow)->account, packet) : NULL;
	if (held) {
		list_append(&flow->held, &held->node);
		flow->held_count++;
	}
}

static void drop_held(struct flow *flow)
{
	LIST_FOR_EACH(packet, &flow->held, struct packet, node) {
		list_remove(&flow->held, &packet->node);
		packet_put(packet);
	}
}

void flow_start(struct flow *flow, hostfd fd)
{
	tree_remove(&flow->relay->unanswered, &flow->id_node);
	flow->watch.fd = fd;
	if (poller_add(&flow->watch, EPOLLIN | EPOLLET | (flow->tcp ? EPOLLOUT : 0)) < 0) {
		flow_refuse(flow, ENOBUFS);
		return;
	}
	if (flow->tcp && flow->tcp->held && tcp_is_opening(flow->tcp))
		tcp_answer(flow->tcp);
	LIST_FOR_EACH(packet, &flow->held, struct packet, node)
		flow_send_datagram(flow, packet);
	drop_held(flow);
}

// As a router on the way would.
static void forbid_connection(const struct flow *flow)
{
	struct packet syn =
		tcp_segment_packet(&(struct tcp_segment){ .from = flow->guest,
							  .to = flow->far,
							  .seq = (uint32_t)flow->tcp->rx.next - 1,
							  .flags = TCP_SYN });
	syn.interface = &flow->relay->interface;
	syn.foreign = true;
	icmp_send_error(ns_of(flow), &syn, ICMP_FORBIDDEN);
}

// For a loopback address every failure is ECONNREFUSED, as for any port that nobody listens on.
void flow_refuse(struct flow *flow, int error)
{
	struct net_ns *ns = ns_of(flow);
	bool refused = error == ECONNREFUSED || ip_is_loopback(flow->far.address);
	struct tcp_socket *guest = flow->tcp ? tcp_find_peer(flow->tcp) : NULL;
	if (guest && guest->state == TCP_SYN_SENT)
		tcp_finish(guest, refused ? ECONNREFUSED : error);
	else if (flow->tcp && flow->tcp->held && !refused)
		forbid_connection(flow);
	if (flow->protocol == IPPROTO_UDP || flow->held.first) {
		struct packet sent = udp_packet(flow->guest, flow->far, (struct slice){ .len = 0 });
		if (flow->held.first)
			sent = *container_of(flow->held.first, struct packet, node);
		sent.interface = &flow->relay->interface;
		sent.foreign = true;
		sent.tracking = (struct packet_tracking){ 0 };
		icmp_send_error(ns, &sent, refused ? ICMP_NO_PORT : ICMP_FORBIDDEN);
	}
	flow_end(flow);
}

void flow_end(struct flow *flow)
{
	struct relay *relay = flow->relay;
	struct net_ns *ns = ns_of(flow);
	flow->ended = true;
	waitq_remove(&flow->tcp_events);
	if (flow->tcp)
		tcp_disown(MOVE(flow->tcp));
	if (flow->protocol != IPPROTO_TCP)
		hash_remove(&relay->associations, &flow->association_node);
	list_remove(&relay->associations_by_use, &flow->use_node);
	drop_held(flow);
	net_timer_set(ns, &flow->idle, NEVER);
	list_remove(&ns->work, &flow->pump.node);
	list_remove(&relay->unasked, &flow->unasked_node);
	tree_remove(&relay->unanswered, &flow->id_node);
	timer_set(&flow->reaper, 0);
}
