// Ethernet, apart from how its frames travel. Inside the stack a frame is a packet with its link
// header filled in, so it crosses veths and bridges with no copy and no checksum.
#pragma once

#include <linux/if_link.h>

#include "net/ip/ip.h"

enum { ETHERNET_MTU = 1500, PORT_OPTIONS = IFLA_BRPORT_ISOLATED + 1 };

struct ethernet {
	struct interface interface;
	struct hash_table neighbours;
	struct list neighbours_by_age;
	size_t permanent_count;
	size_t held_bytes; // in packets that wait for a neighbour's answer
	// In a bridge.
	uint16_t port_number;
	uint32_t port_options[PORT_OPTIONS]; // by IFLA_BRPORT_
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
// The link_ops that every Ethernet has. Its own `changed` and `release` must call those below.
#define ETHERNET_OPS .transmit = ethernet_transmit, .discover = ethernet_discover
void ethernet_transmit(struct interface *interface, const struct packet *packet,
		       struct ip_address next_hop);
void ethernet_discover(struct interface *interface, const struct packet *packet);
void ethernet_changed(struct interface *interface);
void ethernet_release(struct interface *interface);
// It is down, and has a carrier and a random hardware address.
void ethernet_init(struct ethernet *ethernet, struct net_ns *ns, const struct link_ops *ops);
// Takes a frame that has arrived on its interface.
void ethernet_receive(struct packet *frame);
// Sends a frame whose link header is filled in.
void ethernet_send(struct interface *interface, const struct packet *frame);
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
struct neighbour *neighbour_find(struct ethernet *ethernet, struct ip_address address);
// Replaces any entry. One that is trusted until NEVER is permanent.
MUST_USE long neighbour_set(struct ethernet *ethernet, struct ip_address address,
			    const uint8_t *mac, int64_t trusted_until);
void neighbour_forget(struct neighbour *neighbour);
void neighbours_forget(struct ethernet *ethernet, bool permanent_too);

// discovery.c: ARP, and IPv6's neighbour discovery.
// Asks for the hardware address of `target`: everyone, or only `mac` if that is not NULL.
void discovery_solicit(struct ethernet *ethernet, struct ip_address target, const uint8_t *mac);
MUST_USE long discovery_receive_arp(struct ethernet *ethernet, struct cursor message);
MUST_USE long discovery_receive_icmp(struct ethernet *ethernet, const struct packet *packet);
