// The way of a packet into and out of the stack.
#include "net/ip/ip.h"

enum { LOOPED_MAX = 16384 };

static uint64_t segments_in(const struct packet *packet)
{
	size_t size = packet->segment_size;
	return size ? MAX((packet->payload.len + size - 1) / size, 1UL) : 1;
}

static void count_icmp(struct net_ns *ns, const struct packet *packet, enum net_counter first)
{
	struct cursor head = packet_head(packet);
	uint8_t type;
	if (packet->protocol != icmp_protocol(packet_is_v4(packet)) || cur_u8(&head, &type) < 0)
		return;
	int place = packet_is_v4(packet) ? type
		    : type < 128	 ? MIN(type, ICMPV6_ERRORS_COUNTED - 1)
					 : type - 128 + ICMPV6_ERRORS_COUNTED;
	count_packet(ns, packet, first + MIN(place, ICMP_TYPES_COUNTED - 1));
}

static void count_size(struct net_ns *ns, const struct packet *packet, bool outgoing)
{
	uint64_t *counters = counters_for(ns, packet->destination);
	counters[outgoing ? IP_OUT_OCTETS : IP_IN_OCTETS] +=
		packet->foreign ? 0 : ip_header_size(packet->destination) + packet_len(packet);
	counters[outgoing ? IP_OUT_MULTICAST : IP_IN_MULTICAST] +=
		ip_is_multicast(packet->destination);
}

static void count_sent(struct net_ns *ns, const struct packet *packet)
{
	enum { TCP_FLAGS_AT = 13, RESET = 4 };
	if (ns->relay && !address_owner(ns, packet->source)) // for a host that it stands in for
		return;
	count_packet(ns, packet, IP_OUT_REQUESTS);
	count_size(ns, packet, true);
	count_icmp(ns, packet, ICMP_OUT);
	if (!packet->header_len) // from a raw socket
		return;
	if (packet->protocol == IPPROTO_UDP)
		count_packet(ns, packet, UDP_OUT_DATAGRAMS);
	if (packet->protocol == IPPROTO_TCP) {
		ns->counters[TCP_OUT_SEGMENTS] += segments_in(packet);
		ns->counters[TCP_OUT_RESETS] += !!(packet->header[TCP_FLAGS_AT] & RESET);
	}
}

void link_note_packet(struct interface *interface, const struct packet *packet, bool outgoing)
{
	struct link_counters *counters = outgoing ? &interface->sent : &interface->received;
	counters->packets++;
	counters->bytes += (interface->ops->send_frame ? ETH_HLEN : 0) + packet_len(packet) +
			   (packet->is_opaque ? 0 : ip_header_size(packet->destination));
	if (unlikely(interface->ns->packet_sockets.first))
		interface->ns->protocols->capture(interface, packet, outgoing);
}

static void transmit(void *way, struct packet *packet)
{
	const struct egress *egress = way;
	struct interface *interface = egress->interface;
	struct net_ns *ns = interface->ns;
	if (packet->stands_in && ns->relay && !address_owner(ns, packet->source)) {
		link_note_packet(ns->relay, packet, false); // it only borrows the loopback
	} else if (!interface->ops->send_frame) {
		link_note_packet(interface, packet, true);
		if (interface == ns->loopback)
			link_note_packet(interface, packet, false);
	}
	interface->ops->transmit(interface, packet, egress->next_hop);
}

static void output_segment(void *egress, struct packet *segment)
{
	IGNORE(ip_output(((struct egress *)egress)->interface->ns, segment, egress));
}

long ip_output(struct net_ns *ns, struct packet *packet, const struct egress *egress)
{
	struct interface *interface = egress->interface;
	struct egress way = *egress;
	bool fits = interface->in_memory || packet_wire_size(packet) <= egress->mtu;
	bool takes_burst = packet->protocol == IPPROTO_TCP && fits &&
			   (interface->segments || interface->in_memory);
	if (!packet->id && !packet->dont_fragment && !interface->in_memory)
		packet->id = (uint32_t)net_random(ns);
	if (packet->segment_size && !takes_burst)
		packet_segment(packet, output_segment, &way);
	else if (fits)
		transmit(&way, packet);
	else
		return ip_fragment(ns, packet, egress->mtu, transmit, &way);
	return 0;
}

long ip_send(struct net_ns *ns, struct packet *packet, const struct egress *egress)
{
	if (packet_len(packet) > ip_payload_max(packet->destination) ||
	    (packet->dont_fragment && packet_wire_size(packet) > egress->mtu))
		return -EMSGSIZE;
	if (!packet->ttl)
		packet->ttl = (uint8_t)ns->settings.default_ttl;
	struct egress filtered = *egress;
	TRY(ip_filter(ns, HOOK_OUTPUT, packet, &filtered));
	TRY(ip_filter(ns, HOOK_POSTROUTING, packet, &filtered));
	count_sent(ns, packet);
	return ip_output(ns, packet, &filtered);
}

void ip_send_reply(struct net_ns *ns, struct packet *reply, const struct packet *cause)
{
	struct egress egress;
	reply->destination = cause->source;
	reply->stands_in = cause->foreign;
	if (cause->tracking.is_refused && cause->tracking.id)
		reply->tracking = (struct packet_tracking){ cause->tracking.id, TRACKED_RELATED,
							    !cause->tracking.is_reply };
	struct route_key key = route_key_of(reply);
	key.device = ip_needs_scope(cause->source) ? cause->interface->index : 0;
	if (route_find_for(ns, &key, &egress) < 0 || egress.broadcast)
		return;
	if (ip_is_any(reply->source))
		reply->source = egress.source;
	IGNORE(ip_send(ns, reply, &egress));
}

// What is for a host that a link stands in for has left, as far as netfilter knows.
static bool passes(struct net_ns *ns, enum ip_hook hook, struct packet *packet)
{
	return packet->foreign || ip_filter(ns, hook, packet, NULL) == 0;
}

static void deliver_whole(struct net_ns *ns, struct packet *packet)
{
	if (!passes(ns, HOOK_INPUT, packet))
		return;
	count_packet(ns, packet, IP_IN_DELIVERS);
	count_icmp(ns, packet, ICMP_IN);
	if (packet->protocol == IPPROTO_TCP && !packet->foreign)
		ns->counters[TCP_IN_SEGMENTS]++;
	ns->protocols->receive(ns, packet);
}

static bool comes_by_wrong_way(struct net_ns *ns, const struct packet *packet)
{
	enum { STRICT = 1 };
	int mode = interface_conf(packet->interface, CONF4_rp_filter);
	if (!mode || !packet_is_v4(packet) || ip_is_any(packet->source))
		return false;
	struct route_key key = { packet->destination, packet->source };
	if (interface_conf(packet->interface, CONF4_src_valid_mark))
		key.mark = packet->mark;
	struct egress back;
	return route_find_for(ns, &key, &back) < 0 ||
	       (mode == STRICT && !back.is_local && back.interface != packet->interface);
}

// Programs trust the loopback's addresses, and this host's own, to come from this host.
static bool is_martian(struct net_ns *ns, const struct packet *packet)
{
	const struct interface *in = packet->interface;
	bool v4 = packet_is_v4(packet);
	if ((ip_is_loopback(packet->source) || ip_is_loopback(packet->destination)) &&
	    !(v4 && interface_conf(in, CONF4_route_localnet)))
		return true;
	return (address_owner(ns, packet->source) &&
		!(v4 && interface_conf(in, CONF4_accept_local))) ||
	       ip_is_multicast(packet->source) || address_is_broadcast(ns, packet->source) ||
	       comes_by_wrong_way(ns, packet);
}

void ip_route_input(struct net_ns *ns, struct packet *packet)
{
	if (packet->link.type && is_martian(ns, packet)) {
		packet->interface->received.dropped++;
		return;
	}
	packet->to_group = ip_is_multicast(packet->destination) ||
			   address_is_broadcast(ns, packet->destination);
	if (packet->to_group || packet->foreign || packet->is_local ||
	    address_owner(ns, packet->destination) || !ip_forward(ns, packet))
		deliver_whole(ns, packet);
}

static void deliver(struct packet *packet)
{
	struct net_ns *ns = packet->interface->ns;
	count_packet(ns, packet, IP_IN_RECEIVES);
	count_size(ns, packet, false);
	OWNED(packet) whole = NULL;
	if (packet->more_fragments || packet->fragment_offset) {
		count_packet(ns, packet, IP_FRAGMENTS_RECEIVED);
		if (!(packet = whole = ip_reassemble(ns, packet)))
			return;
		count_packet(ns, whole, IP_REASSEMBLED);
	}
	if (passes(ns, HOOK_PREROUTING, packet))
		ip_route_input(ns, packet);
}

void ip_receive(struct packet *packet)
{
	struct interface *interface = packet->interface;
	if (ip_parse_opaque(packet) < 0)
		interface->received.dropped++;
	else if (packet_is_v4(packet) || !interface->conf[CONF6_disable_ipv6])
		deliver(packet);
}

static void unqueue(struct net_ns *ns, struct packet *packet)
{
	list_remove(&ns->looped, &packet->node);
	ns->looped_count--;
}

static void deliver_looped(struct net_ns *ns, struct net_work *work)
{
	OWNED(packet) packet = LIST_FIRST_ITEM(&ns->looped, struct packet, node);
	if (!packet)
		return;
	unqueue(ns, packet);
	if (ns->looped_count)
		net_defer(ns, work);
	packet->receive(packet);
}

struct packet *packet_queue(struct interface *interface, const struct packet *packet,
			    void (*receive)(struct packet *))
{
	struct net_ns *ns = interface->ns;
	struct packet *copy =
		ns->looped_count < LOOPED_MAX ? packet_clone(ns->account, packet) : NULL;
	if (!copy) {
		interface->received.dropped++;
		return NULL;
	}
	copy->interface = interface;
	copy->receive = receive;
	copy->verified |= copy->checksum_at != 0;
	list_append(&ns->looped, &copy->node);
	ns->looped_count++;
	ns->deliver_looped.run = deliver_looped;
	net_enter(ns);
	net_defer(ns, &ns->deliver_looped);
	return copy;
}

void packets_unqueue(const struct interface *interface)
{
	LIST_FOR_EACH(packet, &interface->ns->looped, struct packet, node)
		if (packet->interface == interface) {
			unqueue(interface->ns, packet);
			packet_put(packet);
		}
}

void ip_loop(struct interface *interface, const struct packet *packet)
{
	struct packet *copy = packet_queue(interface, packet, deliver);
	if (copy)
		copy->link = (struct link_header){ 0 };
}
