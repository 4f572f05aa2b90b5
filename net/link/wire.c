#include "net/link/wire.h"

#include <linux/virtio_net.h>

_Static_assert(sizeof(struct virtio_net_hdr) == OFFLOAD_HEADER, "the header of PACKET_VNET_HDR");

// Smaller segments would let one frame stand for tens of thousands.
enum { SEGMENT_MIN = 48 };

long link_header_put(struct writer *out, const struct link_header *link)
{
	TRY(put_bytes(out, link->to, ETH_ALEN));
	TRY(put_bytes(out, link->from, ETH_ALEN));
	return put_be16(out, link->type);
}

static long put_headers(struct writer *out, const struct packet *packet)
{
	uint16_t transport_at = (uint16_t)(ETH_HLEN + ip_header_size(packet->destination));
	struct virtio_net_hdr offload = { 0 };
	if (packet->checksum_at)
		offload = (struct virtio_net_hdr){ .flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
						   .hdr_len = transport_at + packet->header_len,
						   .gso_size = packet->segment_size,
						   .csum_start = transport_at,
						   .csum_offset = packet->checksum_at };
	if (packet->segment_size)
		offload.gso_type =
			packet_is_v4(packet) ? VIRTIO_NET_HDR_GSO_TCPV4 : VIRTIO_NET_HDR_GSO_TCPV6;
	TRY(put_bytes(out, &offload, sizeof offload));
	TRY(link_header_put(out, &packet->link));
	if (packet->is_opaque)
		return 0;
	TRY(ip_header_put(out, packet));
	uint8_t *transport = out->start + out->len;
	TRY(put_bytes(out, packet->header, packet->header_len));
	uint16_t partial = checksum_fold(checksum_pseudo_header(packet));
	if (packet->checksum_at)
		memcpy(transport + packet->checksum_at, &partial, sizeof partial);
	return 0;
}

struct frame *frame_new(struct account *account, const struct packet *packet)
{
	struct frame *frame = NEW(account, struct frame);
	if (!frame)
		return NULL;
	struct writer head = writer_of(frame->head, sizeof frame->head);
	CHECK(put_headers(&head, packet) == 0);
	frame->head_len = head.len;
	frame->payload = slice_get(packet->payload);
	return frame;
}

void frame_put(struct frame *frame)
{
	slice_put(&frame->payload);
	mem_free(frame);
}

long frame_parse(struct slice bytes, struct packet *out)
{
	struct cursor c = slice_cursor(bytes);
	*out = (struct packet){ .is_opaque = true };
	TRY(cur_bytes(&c, out->link.to, ETH_ALEN));
	TRY(cur_bytes(&c, out->link.from, ETH_ALEN));
	TRY(cur_be16(&c, &out->link.type));
	out->payload = slice_after(bytes, ETH_HLEN);
	return 0;
}

long frame_apply_offload(struct packet *frame, const struct virtio_net_hdr *offload)
{
	if (!(offload->flags & (VIRTIO_NET_HDR_F_NEEDS_CSUM | VIRTIO_NET_HDR_F_DATA_VALID)))
		return 0;
	TRY(ip_parse_opaque(frame));
	frame->verified = true;
	bool is_tcp = frame->protocol == IPPROTO_TCP;
	if (offload->gso_type && (is_tcp || frame->protocol == IPPROTO_UDP))
		frame->segment_size =
			is_tcp ? MAX(offload->gso_size, (uint16_t)SEGMENT_MIN) : offload->gso_size;
	return 0;
}

void wire_register(struct ethernet *ethernet, struct net_ns *ns, const struct ethernet_spec *spec,
		   const struct link_ops *ops)
{
	struct interface *interface = &ethernet->interface;
	ethernet_init(ethernet, ns, ops);
	interface->index = interface->host_index = spec->index;
	interface->flags |= IFF_UP;
	interface->mtu = interface->mtu_max =
		MIN(MAX(spec->mtu, (unsigned)IPV4_MTU_MIN), (unsigned)IP_LENGTH_MAX);
	memcpy(interface->name, spec->name, IFNAMSIZ - 1);
	if (interface_by_name(ns, interface->name))
		IGNORE(interface_choose_name(ns, "eth%d", interface->name));
	memcpy(interface->mac, spec->mac, ETH_ALEN);
	interface_register(ns, interface);
}

static long receive(struct interface *interface, struct slice bytes)
{
	struct cursor c = slice_cursor(bytes);
	struct virtio_net_hdr offload;
	struct packet frame;
	TRY(cur_bytes(&c, &offload, sizeof offload));
	TRY(frame_parse(slice_after(bytes, sizeof offload), &frame));
	if (!memcmp(frame.link.from, interface->mac, ETH_ALEN))
		return 0;
	TRY(frame_apply_offload(&frame, &offload));
	frame.interface = interface;
	ethernet_receive(&frame);
	return 0;
}

void wire_receive(struct interface *interface, struct slice bytes)
{
	if (receive(interface, bytes) < 0)
		interface->received.dropped++;
}
