#include "net/link/frame.h"

#include <net/if_arp.h>

#include "net/link/bridge.h"

static void send_segment(void *interface, struct packet *segment)
{
	ethernet_send(interface, segment);
}

void ethernet_send(struct interface *interface, const struct packet *frame)
{
	if (!interface_is_running(interface)) {
		interface->sent.dropped++;
	} else if (frame->segment_size &&
		   (!interface->segments || frame->protocol != IPPROTO_TCP)) {
		packet_segment(frame, send_segment, interface);
	} else {
		link_note_packet(interface, frame, true);
		interface->ops->send_frame(interface, frame);
	}
}

static void send_as(struct ethernet *ethernet, struct packet *frame, const uint8_t *mac,
		    uint16_t type)
{
	frame->link = (struct link_header){ .type = type };
	memcpy(frame->link.to, mac, ETH_ALEN);
	memcpy(frame->link.from, ethernet->interface.mac, ETH_ALEN);
	ethernet_send(&ethernet->interface, frame);
}

void ethernet_send_packet(struct ethernet *ethernet, const struct packet *packet,
			  const uint8_t *mac)
{
	struct packet frame = *packet;
	send_as(ethernet, &frame, mac, packet_link_type(packet));
}

void ethernet_send_arp(struct ethernet *ethernet, struct cursor message, const uint8_t *mac)
{
	OWNED_SLICE(bytes);
	if (slice_join(ethernet->interface.ns->account, message, cursor_of(NULL, 0), &bytes) < 0)
		ethernet->interface.sent.dropped++;
	else
		send_as(ethernet, &(struct packet){ .is_opaque = true, .payload = bytes }, mac,
			ETHERTYPE_ARP);
}

void ethernet_group_mac(struct ip_address group, uint8_t *mac)
{
	const uint8_t *low = group.bytes + IPV4_AT;
	if (!ip_is_multicast(group))
		memset(mac, 0xff, ETH_ALEN);
	else if (ip_is_v4(group))
		memcpy(mac, (uint8_t[]){ 1, 0, 0x5e, low[1] & 0x7f, low[2], low[3] }, ETH_ALEN);
	else
		memcpy(mac, (uint8_t[]){ 0x33, 0x33, low[0], low[1], low[2], low[3] }, ETH_ALEN);
}

void ethernet_transmit(struct interface *interface, const struct packet *packet,
		       struct ip_address next_hop)
{
	struct ethernet *ethernet = ethernet_of(interface);
	uint8_t mac[ETH_ALEN];
	if (ip_is_multicast(next_hop) || address_is_broadcast(interface->ns, next_hop)) {
		ethernet_group_mac(next_hop, mac);
		ethernet_send_packet(ethernet, packet, mac);
	} else if ((interface->flags & IFF_NOARP) && !neighbour_find(ethernet, next_hop)) {
		ethernet_send_packet(ethernet, packet, interface->mac);
	} else {
		neighbour_send(ethernet, packet, next_hop);
	}
}

static long receive_own(struct packet *frame)
{
	if (frame->link.type == ETHERTYPE_ARP)
		return discovery_receive_arp(ethernet_of(frame->interface),
					     slice_cursor(frame->payload));
	if (frame->link.type != ETHERTYPE_IP && frame->link.type != ETHERTYPE_IPV6)
		return -EPROTO;
	ip_receive(frame);
	return 0;
}

void ethernet_receive(struct packet *frame)
{
	struct interface *interface = frame->interface;
	if (!(interface->flags & IFF_UP))
		return;
	link_note_packet(interface, frame, false);
	bool is_own = (frame->link.to[0] & 1) || !memcmp(frame->link.to, interface->mac, ETH_ALEN);
	if (interface->master)
		bridge_receive(frame);
	else if (is_own && receive_own(frame) < 0)
		interface->received.dropped++;
}

void ethernet_discover(struct interface *interface, const struct packet *packet)
{
	IGNORE(discovery_receive_icmp(ethernet_of(interface), packet));
}

void ethernet_changed(struct interface *interface)
{
	if (!interface_is_running(interface))
		neighbours_forget(ethernet_of(interface),
				  interface->ops->kind && !(interface->flags & IFF_UP));
}

void ethernet_release(struct interface *interface)
{
	neighbours_forget(ethernet_of(interface), true);
}

void ethernet_init(struct ethernet *ethernet, struct net_ns *ns, const struct link_ops *ops)
{
	struct interface *interface = &ethernet->interface;
	*interface = (struct interface){ .ops = ops,
					 .flags = IFF_BROADCAST | IFF_MULTICAST,
					 .type = ARPHRD_ETHER,
					 .mtu = ETHERNET_MTU,
					 .mtu_max = IP_LENGTH_MAX,
					 .queue_length = TRANSMIT_QUEUE_LENGTH,
					 .carrier = true,
					 .segments = true };
	memcpy(interface->mac, &(uint64_t){ net_random(ns) }, ETH_ALEN);
	interface->mac[0] = (interface->mac[0] & ~1) | 2; // of one host, and of nobody's making
}
