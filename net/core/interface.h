// Interfaces, their addresses, and routes.
#pragma once

#include <net/ethernet.h>
#include <net/if.h>

#include "net/core/address.h"
#include "net/core/stack.h"

struct inet_socket;
struct tcp_socket;

enum { LOOPBACK_INDEX = 1, LOOPBACK_MTU = 65536, IPV4_MTU_MIN = 68, IPV6_MTU_MIN = 1280 };

enum { ADDRESSES_MAX = 256 };
// Shown for every interface, though none has a queue.
enum { TRANSMIT_QUEUE_LENGTH = 1000 };

struct link_ops {
	// Borrows the packet, which fits the MTU or has a segment_size.
	void (*transmit)(struct interface *, const struct packet *, struct ip_address next_hop);
	// The rest are optional.
	// For a link that stands in for other hosts: takes over a connection that is being opened.
	long (*intercept)(struct interface *, struct tcp_socket *);
	// For the relay: a TCP socket has begun or ceased to listen.
	void (*note_listener)(struct interface *, struct inet_socket *);
	// ICMPv6's neighbour solicitations and advertisements.
	void (*discover)(struct interface *, const struct packet *);
	// Frees what it holds, as its namespace ends.
	void (*release)(struct interface *);
};

struct link_counters {
	uint64_t packets, bytes, dropped;
};

// It lasts as long as its namespace, which frees it with mem_free.
struct interface {
	struct list_node node;
	struct net_ns *ns;
	const struct link_ops *ops;
	int index;
	char name[IFNAMSIZ];
	unsigned flags; // IFF_
	uint16_t type;	// ARPHRD_
	uint8_t mac[ETH_ALEN];
	unsigned mtu, mtu_max;
	bool segments; // it takes TCP packets of up to 64 KiB with a segment_size
	bool lacks_ipv6;
	bool in_memory; // what it sends comes straight back to this stack
	struct link_counters received, sent;
};

struct interface_address {
	struct list_node node;
	struct interface *interface;
	struct ip_address address;
	unsigned prefix;
};

struct route {
	struct list_node node;
	struct ip_address destination;
	unsigned prefix;
	struct ip_address gateway, source; // each is "any" if there is none
	struct interface *interface;
	uint32_t metric;
	uint32_t table; // 0 for the main one
	// 0, or the type of one that leads nowhere: RTN_BLACKHOLE, RTN_UNREACHABLE, RTN_PROHIBIT or
	// RTN_THROW. Its interface is the loopback, which need not be up.
	uint8_t refusal;
	bool of_address; // it comes and goes with an address
};

// Sends the packets between two networks to a table. Those that it has no route for, or throws, go
// on to the next rule, and in the end to the main table.
struct route_rule {
	struct list_node node;
	uint32_t priority, table;
	struct ip_address source, destination;
	unsigned source_prefix, destination_prefix;
};

// How to reach one destination.
struct egress {
	struct interface *interface;
	struct ip_address next_hop, source;
	unsigned mtu;
	bool broadcast;
};

// interface.c
// Gives it the next index, unless it has one that is free.
void interface_register(struct net_ns *ns, struct interface *interface);
// Takes it out of use, with its addresses and routes.
void interface_remove(struct interface *interface);
void interfaces_free(struct net_ns *ns);
struct interface *interface_by_index(const struct net_ns *ns, int index);
struct interface *interface_by_name(const struct net_ns *ns, const char *name);
MUST_USE long interface_set_up(struct interface *interface, bool up);
// Disabling it removes the interface's IPv6 addresses and routes, and refuses new ones.
MUST_USE long interface_disable_ipv6(struct interface *interface, bool disabled);
MUST_USE long interface_set_mtu(struct interface *interface, unsigned mtu);

// With `routed`, its network is reached through the interface.
MUST_USE long address_add(struct interface *interface, struct ip_address address, unsigned prefix,
			  bool routed);
void address_remove(struct interface_address *address);
// `interface` may be NULL for any.
struct interface_address *address_find(const struct net_ns *ns, const struct interface *interface,
				       struct ip_address address);
// The entry that makes `address` one of this host's, or NULL.
const struct interface_address *address_owner(const struct net_ns *ns, struct ip_address address);
// "Any" if its network has none.
struct ip_address address_broadcast(const struct interface_address *address);
bool address_is_broadcast(const struct net_ns *ns, struct ip_address address);

// route.c
// Copies `route`. Without an interface, it takes the one that reaches the gateway.
MUST_USE long route_add(struct net_ns *ns, const struct route *route);
void route_remove(struct net_ns *ns, struct route *route);
// Copies `rule`, or removes the one that is like it.
MUST_USE long route_rule_change(struct net_ns *ns, const struct route_rule *rule, bool adds);
// `device` is the index of the interface to use, or 0. `source` may be "any", of either version.
MUST_USE long route_find_from(struct net_ns *ns, struct ip_address source,
			      struct ip_address destination, int device, struct egress *out);

static inline MUST_USE long route_find(struct net_ns *ns, struct ip_address destination, int device,
				       struct egress *out)
{
	return route_find_from(ns, IPV6_ANY, destination, device, out);
}

// The address to send from, or "any" if there is none.
struct ip_address route_source(const struct interface *interface, struct ip_address next_hop,
			       struct ip_address destination);
// Remembers for ten minutes that packets to `destination` must be this small.
void route_lower_mtu(struct net_ns *ns, struct ip_address destination, unsigned mtu);
