#include "net/link/frame.h"

#include <linux/virtio_net.h>
#include <net/if_arp.h>

enum { SEGMENTS_OF_UDP = 5 }; // VIRTIO_NET_HDR_GSO_UDP_L4
_Static_assert(sizeof(struct virtio_net_hdr) == OFFLOAD_HEADER, "the header of PACKET_VNET_HDR");

void frame_put(struct frame *frame)
{
	slice_put(&frame->payload);
	mem_free(frame);
}

static long put_link_headers(struct writer *out, const struct ethernet *ethernet,
			     struct virtio_net_hdr offload, const uint8_t *mac, uint16_t type)
{
	TRY(put_bytes(out, &offload, sizeof offload));
	TRY(put_bytes(out, mac, ETH_ALEN));
	TRY(put_bytes(out, ethernet->interface.mac, ETH_ALEN));
	return put_be16(out, type);
}

static long put_headers(struct writer *out, const struct ethernet *ethernet,
			const struct packet *packet, const uint8_t *mac)
{
	bool v4 = packet_is_v4(packet);
	uint16_t transport_at = (uint16_t)(ETH_HLEN + ip_header_size(packet->destination));
	struct virtio_net_hdr offload = { 0 };
	if (packet->checksum_at)
		offload = (struct virtio_net_hdr){ .flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
						   .hdr_len = transport_at + packet->header_len,
						   .gso_size = packet->segment_size,
						   .csum_start = transport_at,
						   .csum_offset = packet->checksum_at };
	if (packet->segment_size)
		offload.gso_type = v4 ? VIRTIO_NET_HDR_GSO_TCPV4 : VIRTIO_NET_HDR_GSO_TCPV6;
	TRY(put_link_headers(out, ethernet, offload, mac, v4 ? ETHERTYPE_IP : ETHERTYPE_IPV6));
	TRY(ip_header_put(out, packet));
	uint8_t *transport = out->start + out->len;
	TRY(put_bytes(out, packet->header, packet->header_len));
	uint16_t partial = checksum_fold(checksum_pseudo_header(packet));
	if (packet->checksum_at)
		memcpy(transport + packet->checksum_at, &partial, sizeof partial);
	return 0;
}

static struct frame *frame_new(struct ethernet *ethernet, struct writer *head)
{
	struct frame *frame = NEW(ethernet->interface.ns->account, struct frame);
	if (frame)
		*head = writer_of(frame->head, sizeof frame->head);
	else
		ethernet->interface.sent.dropped++;
	return frame;
}

void ethernet_send_packet(struct ethernet *ethernet, const struct packet *packet,
			  const uint8_t *mac)
{
	struct writer head;
	struct frame *frame = frame_new(ethernet, &head);
	if (!frame)
		return;
	CHECK(put_headers(&head, ethernet, packet, mac) == 0);
	frame->head_len = head.len;
	frame->payload = slice_get(packet->payload);
	ethernet->send(ethernet, frame);
}

void ethernet_send_arp(struct ethernet *ethernet, struct cursor message, const uint8_t *mac)
{
	struct writer head;
	struct frame *frame = frame_new(ethernet, &head);
	if (!frame)
		return;
	CHECK(put_link_headers(&head, ethernet, (struct virtio_net_hdr){ 0 }, mac, ETHERTYPE_ARP) ==
	      0);
	CHECK(put_bytes(&head, message.at, message.left) == 0);
	frame->head_len = head.len;
	ethernet->send(ethernet, frame);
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

static void transmit(struct interface *interface, const struct packet *packet,
		     struct ip_address next_hop)
{
	if (!ip_is_multicast(next_hop) && !address_is_broadcast(interface->ns, next_hop)) {
		neighbour_send(ethernet_of(interface), packet, next_hop);
		return;
	}
	uint8_t mac[ETH_ALEN];
	ethernet_group_mac(next_hop, mac);
	ethernet_send_packet(ethernet_of(interface), packet, mac);
}

static long receive(struct ethernet *ethernet, struct slice frame)
{
	struct interface *interface = &ethernet->interface;
	struct cursor c = slice_cursor(frame);
	struct virtio_net_hdr offload;
	uint8_t to[ETH_ALEN], from[ETH_ALEN];
	uint16_t type;
	TRY(cur_bytes(&c, &offload, sizeof offload));
	TRY(cur_bytes(&c, to, sizeof to));
	TRY(cur_bytes(&c, from, sizeof from));
	TRY(cur_be16(&c, &type));
	bool to_group = to[0] & 1;
	if (!(interface->flags & IFF_UP) || (!to_group && memcmp(to, interface->mac, ETH_ALEN)) ||
	    !memcmp(from, interface->mac, ETH_ALEN))
		return 0;
	interface->received.packets++;
	interface->received.bytes += ETH_HLEN + c.left;
	if (type == ETHERTYPE_ARP)
		return discovery_receive_arp(ethernet, c);
	// The IP version must match the EtherType, by which the host's firewall judged the frame.
	int version = type == ETHERTYPE_IP ? 4 : 6;
	if ((type != ETHERTYPE_IP && type != ETHERTYPE_IPV6) || !c.left || c.at[0] >> 4 != version)
		return -EPROTO;
	ip_receive(interface, slice_after(frame, frame.len - c.left),
		   offload.flags & (VIRTIO_NET_HDR_F_NEEDS_CSUM | VIRTIO_NET_HDR_F_DATA_VALID),
		   offload.gso_type == SEGMENTS_OF_UDP ? offload.gso_size : 0);
	return 0;
}

void ethernet_receive(struct ethernet *ethernet, struct slice frame)
{
	if (receive(ethernet, frame) < 0)
		ethernet->interface.received.dropped++;
}

static void discover(struct interface *interface, const struct packet *packet)
{
	IGNORE(discovery_receive_icmp(ethernet_of(interface), packet));
}

static void release(struct interface *interface)
{
	neighbours_forget(ethernet_of(interface));
}

void ethernet_init(struct ethernet *ethernet, struct net_ns *ns, const struct ethernet_spec *spec,
		   void (*send)(struct ethernet *, struct frame *))
{
	static const struct link_ops ops = { .transmit = transmit,
					     .discover = discover,
					     .release = release };
	unsigned mtu = MIN(MAX(spec->mtu, (unsigned)IPV4_MTU_MIN), (unsigned)IP_LENGTH_MAX);
	*ethernet = (struct ethernet){
		.interface = { .ops = &ops,
			       .index = spec->index,
			       .flags = IFF_UP | IFF_RUNNING | IFF_BROADCAST | IFF_MULTICAST,
			       .type = ARPHRD_ETHER,
			       .mtu = mtu,
			       .mtu_max = mtu,
			       .segments = true },
		.send = send,
	};
	memcpy(ethernet->interface.name, spec->name, IFNAMSIZ - 1);
	memcpy(ethernet->interface.mac, spec->mac, ETH_ALEN);
	interface_register(ns, &ethernet->interface);
}
