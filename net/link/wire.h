// Frames as bytes. Each begins with a virtio-net header, which can leave checksums and TCP's
// segmentation to the other side.
#pragma once

#include "net/link/ethernet.h"
#include "net/link/frame.h"

struct virtio_net_hdr;

enum { OFFLOAD_HEADER = 10, FRAME_MAX = OFFLOAD_HEADER + ETH_HLEN + IPV6_HEADER + IP_LENGTH_MAX };

struct frame {
	struct list_node node;
	size_t head_len;
	uint8_t head[OFFLOAD_HEADER + ETH_HLEN + IP_HEADER_MAX + TRANSPORT_HEADER_MAX];
	struct slice payload;
};

struct frame *frame_new(struct account *account, const struct packet *packet);
void frame_put(struct frame *frame);
MUST_USE long link_header_put(struct writer *out, const struct link_header *link);
// Takes an Ethernet frame as an opaque packet, which borrows from it.
MUST_USE long frame_parse(struct slice bytes, struct packet *out);
// Gives an opaque packet what its virtio-net header says of it.
MUST_USE long frame_apply_offload(struct packet *frame, const struct virtio_net_hdr *offload);
// For a link to the outside. It is up.
void wire_register(struct ethernet *ethernet, struct net_ns *ns, const struct ethernet_spec *spec,
		   const struct link_ops *ops);
void wire_receive(struct interface *interface, struct slice bytes);
