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
	if (packet->protocol == IPPROTO_ICMP && cur_u8(&head, &type) == 0)
		count_v4(ns, packet, first + MIN(type, ICMP_TYPES_COUNTED - 1));
}

static void count_sent(struct net_ns *ns, const struct packet *packet)
{
	enum { TCP_FLAGS_AT = 13, RESET = 4 };
	if (ns->relay && !address_owner(ns, packet->source)) // for a host that it stands in for
		return;
	count_v4(ns, packet, IP_OUT_REQUESTS);
	count_icmp(ns, packet, ICMP_OUT);
	if (!packet->header_len) // from a raw socket
		return;
	if (packet->protocol == IPPROTO_UDP)
		count_v4(ns, packet, UDP_OUT_DATAGRAMS);
	if (packet->protocol == IPPROTO_TCP) {
		ns->counters[TCP_OUT_SEGMENTS] += segments_in(packet);
		ns->counters[TCP_OUT_RESETS] += !!(packet->header[TCP_FLAGS_AT] & RESET);
	}
}

long ip_send(struct net_ns *ns, struct packet *packet, const struct egress *egress)
{
	size_t size = ip_header_size(packet->destination) + packet_len(packet);
	if (packet_len(packet) > ip_payload_max(packet->destination))
		return -EMSGSIZE;
	if (!packet->ttl)
		packet->ttl = (uint8_t)ns->settings.default_ttl;
	if (size > egress->mtu && !packet->segment_size && packet->dont_fragment)
		return -EMSGSIZE;
	struct egress filtered;
	if (unlikely(ns->hooks)) {
		filtered = *egress;
		egress = &filtered;
		TRY(ip_filter(ns, HOOK_OUTPUT, packet, &filtered));
		TRY(ip_filter(ns, HOOK_POSTROUTING, packet, &filtered));
	}
	struct interface *interface = egress->interface;
	bool fits = size <= egress->mtu || packet->segment_size;
	if (!packet->id && !packet->dont_fragment && !interface->in_memory)
		packet->id = (uint32_t)net_random(ns);
	count_sent(ns, packet);
	interface->sent.packets++;
	interface->sent.bytes += size;
	if (!fits && !interface->in_memory)
		return ip_send_fragments(ns, packet, egress);
	interface->ops->transmit(interface, packet, egress->next_hop);
	return 0;
}

void ip_send_reply(struct net_ns *ns, struct packet *reply, const struct packet *cause)
{
	struct egress egress;
	reply->destination = cause->source;
	reply->stands_in = cause->foreign;
	if (cause->tracking.is_refused && cause->tracking.id)
		reply->tracking = (struct packet_tracking){ cause->tracking.id, TRACKED_RELATED,
							    !cause->tracking.is_reply };
	int device = ip_needs_scope(cause->source) ? cause->interface->index : 0;
	if (route_find_from(ns, reply->source, reply->destination, device, &egress) < 0 ||
	    egress.broadcast)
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
	count_v4(ns, packet, IP_IN_DELIVERS);
	count_icmp(ns, packet, ICMP_IN);
	if (packet->protocol == IPPROTO_TCP && !packet->foreign)
		ns->counters[TCP_IN_SEGMENTS]++;
	ns->protocols->receive(ns, packet);
}

// Goes on with `next` once the packet is whole.
static void reassemble(struct net_ns *ns, struct packet *packet,
		       void (*next)(struct net_ns *, struct packet *))
{
	if (!packet->more_fragments && !packet->fragment_offset) {
		next(ns, packet);
		return;
	}
	count_v4(ns, packet, IP_FRAGMENTS_RECEIVED);
	OWNED(packet) whole = ip_reassemble(ns, packet);
	if (whole) {
		count_v4(ns, whole, IP_REASSEMBLED);
		next(ns, whole);
	}
}

static void route_input(struct net_ns *ns, struct packet *packet)
{
	if (!passes(ns, HOOK_PREROUTING, packet))
		return;
	packet->to_group = ip_is_multicast(packet->destination) ||
			   address_is_broadcast(ns, packet->destination);
	if (!packet->to_group && !packet->foreign && !packet->is_local &&
	    !address_owner(ns, packet->destination)) {
		count_v4(ns, packet, IP_IN_ADDRESS_ERRORS);
		return;
	}
	reassemble(ns, packet, deliver_whole);
}

static void deliver(struct net_ns *ns, struct packet *packet)
{
	count_v4(ns, packet, IP_IN_RECEIVES);
	if (unlikely(ns->hooks)) // rules need the transport's header
		reassemble(ns, packet, route_input);
	else
		route_input(ns, packet);
}

static void deliver_looped(struct net_ns *ns, struct net_work *work)
{
	OWNED(packet) packet = container_of(ns->looped.first, struct packet, node);
	list_remove(&ns->looped, &packet->node);
	if (--ns->looped_count)
		net_defer(ns, work);
	deliver(ns, packet);
}

void ip_loop(struct interface *interface, const struct packet *packet)
{
	struct net_ns *ns = interface->ns;
	struct packet *copy =
		ns->looped_count < LOOPED_MAX ? packet_clone(ns->account, packet) : NULL;
	if (!copy) {
		interface->received.dropped++;
		return;
	}
	copy->interface = interface;
	copy->verified |= copy->checksum_at != 0;
	list_append(&ns->looped, &copy->node);
	ns->looped_count++;
	ns->deliver_looped.run = deliver_looped;
	net_defer(ns, &ns->deliver_looped);
}

// Programs trust the loopback's addresses, and this host's own, to come from this host.
static bool is_martian(const struct net_ns *ns, const struct packet *packet)
{
	return ip_is_loopback(packet->source) || ip_is_loopback(packet->destination) ||
	       ip_is_multicast(packet->source) || address_owner(ns, packet->source) ||
	       address_is_broadcast(ns, packet->source);
}

void ip_receive(struct interface *interface, struct slice bytes, bool verified,
		uint16_t segment_size)
{
	struct packet packet;
	if (ip_parse(bytes, IP_FROM_LINK, &packet) < 0 || is_martian(interface->ns, &packet)) {
		interface->received.dropped++;
		return;
	}
	packet.interface = interface;
	packet.verified = verified;
	packet.segment_size = segment_size;
	deliver(interface->ns, &packet);
}
