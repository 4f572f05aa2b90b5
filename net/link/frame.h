// Ethernet, apart from how its frames travel. Each frame begins with a virtio-net header, which
// leaves checksums and TCP's segmentation to the host.
#pragma once

#include "net/ip/ip.h"
#include "net/link/ethernet.h"

enum { OFFLOAD_HEADER = 10, FRAME_MAX = OFFLOAD_HEADER + ETH_HLEN + IPV6_HEADER + IP_LENGTH_MAX };

struct frame {
	struct list_node node;
	size_t head_len;
	uint8_t head[OFFLOAD_HEADER + ETH_HLEN + IP_HEADER_MAX + TRANSPORT_HEADER_MAX];
	struct slice payload;
};

struct ethernet {
	struct interface interface;
	void (*send)(struct ethernet *, struct frame *); // takes the frame
	struct hash_table neighbours;
	struct list neighbours_by_age;
	size_t permanent_count;
	size_t held_bytes; // in packets that wait for a neighbour's answer
};

struct neighbour {
	struct hash_node hash_node;
	struct list_node age_node, all_node;
	struct ethernet *ethernet;
	struct ip_address address;
	uint8_t mac[ETH_ALEN];
	bool known, is_permanent; // then it is in no list by age
	int64_t trusted_until;
	int tries;
	struct net_timer retry;
	struct list held; // of packet.node
};

static inline struct ethernet *ethernet_of(struct interface *interface)
{
	return container_of(interface, struct ethernet, interface);
}

// frame.c
void frame_put(struct frame *frame);
// Registers the interface.
void ethernet_init(struct ethernet *ethernet, struct net_ns *ns, const struct ethernet_spec *spec,
		   void (*send)(struct ethernet *, struct frame *));
void ethernet_receive(struct ethernet *ethernet, struct slice frame);
void ethernet_send_packet(struct ethernet *ethernet, const struct packet *packet,
			  const uint8_t *mac);
void ethernet_send_arp(struct ethernet *ethernet, struct cursor message, const uint8_t *mac);
// The hardware address of a broadcast or a multicast one.
void ethernet_group_mac(struct ip_address group, uint8_t *mac);

// neighbour.c
// Sends the packet once the next hop's hardware address is known.
void neighbour_send(struct ethernet *ethernet, const struct packet *packet,
		    struct ip_address next_hop);
// `mac` is that of `address`, or NULL if it is unchanged. Only with `creates` does it make a new
// entry, and only a `solicited` answer shows that the neighbour is reachable.
void neighbour_learn(struct ethernet *ethernet, struct ip_address address, const uint8_t *mac,
		     bool creates, bool solicited);
// Makes a permanent entry, or with no `mac` removes an entry.
MUST_USE long neighbour_set(struct ethernet *ethernet, struct ip_address address,
			    const uint8_t *mac);
void neighbours_forget(struct ethernet *ethernet);

// discovery.c: ARP, and IPv6's neighbour discovery.
// Asks for the hardware address of `target`: everyone, or only `mac` if that is not NULL.
void discovery_solicit(struct ethernet *ethernet, struct ip_address target, const uint8_t *mac);
MUST_USE long discovery_receive_arp(struct ethernet *ethernet, struct cursor message);
MUST_USE long discovery_receive_icmp(struct ethernet *ethernet, const struct packet *packet);
