// Routes, and the rules that choose among their tables.
#pragma once

#include "net/core/interface.h"

enum { RULES_MAX = 1024, MAIN_TABLE = 0, MAIN_RULE_PRIORITY = 32766 };

struct route {
	struct list_node node;
	struct ip_address destination;
	unsigned prefix;
	struct ip_address gateway, source; // each is "any" if there is none
	struct interface *interface;
	uint32_t metric, table;
	uint32_t mtu; // 0 for the interface's
	// 0, or the type of one that leads nowhere: RTN_BLACKHOLE, RTN_UNREACHABLE, RTN_PROHIBIT or
	// RTN_THROW. Its interface is the loopback, which need not be up.
	uint8_t refusal;
	bool is_local;		 // it leads to this host
	bool is_on_link;	 // its gateway needs no route
	uint8_t protocol, scope; // as netlink shows them
	bool of_host;
};

// Sends the packets that it matches to a table. Those that the table has no route for, or throws,
// go on to the next rule.
struct route_rule {
	struct list_node node;
	bool of_host;
	uint8_t action; // FR_ACT_
	uint8_t origin; // RTPROT_
	uint32_t priority;
	uint32_t table;		   // or for FR_ACT_GOTO the priority to go on from
	int32_t suppressed_prefix; // a route whose prefix is no longer does not count; or -1
	// What it matches.
	bool inverts;
	struct ip_address source, destination;
	unsigned source_prefix, destination_prefix;
	char incoming[IFNAMSIZ], outgoing[IFNAMSIZ];
	uint32_t mark, mark_mask, first_uid, last_uid;
	uint8_t protocol;
};

// What a route is chosen by. Only the destination is needed.
struct route_key {
	struct ip_address source, destination; // the source may be "any", of either version
	int device;			       // the index of the interface to use, or 0
	const struct interface *incoming;      // NULL for a packet of this host's
	uint32_t mark;
	uid_t uid;
	uint8_t protocol;
};

// How to reach one destination.
struct egress {
	struct interface *interface;
	struct ip_address next_hop, source;
	unsigned mtu;
	uint32_t table;
	bool broadcast, is_local;
};

// route.c
// Copies `route`. Without an interface, it takes the one that reaches the gateway.
MUST_USE long route_add(struct net_ns *ns, const struct route *route);
void route_remove(struct net_ns *ns, struct route *route);
// Removes the interface's routes of that family, or all for AF_UNSPEC.
void routes_remove(struct interface *interface, int family);
// The interface on whose link the route's gateway is, or NULL.
struct interface *route_find_gateway(const struct net_ns *ns, const struct route *route);
MUST_USE long route_find_for(struct net_ns *ns, const struct route_key *key, struct egress *out);

static inline MUST_USE long route_find(struct net_ns *ns, struct ip_address destination, int device,
				       struct egress *out)
{
	return route_find_for(ns, &(struct route_key){ .destination = destination, device }, out);
}

// The address to send from, or "any" if there is none.
struct ip_address route_source(const struct interface *interface, struct ip_address next_hop,
			       struct ip_address destination);
// Remembers for ten minutes that packets to `destination` must be this small.
void route_lower_mtu(struct net_ns *ns, struct ip_address destination, unsigned mtu);

// rule.c. A namespace has no list of rules, and goes by Linux's first ones, until it needs one.
// One that sends every packet of that version to the table.
struct route_rule route_rule_of(bool v4, uint32_t priority, uint32_t table);
MUST_USE long route_rules_prepare(struct net_ns *ns);
// Copies `rule`.
MUST_USE long route_rule_add(struct net_ns *ns, const struct route_rule *rule);
void route_rule_remove(struct net_ns *ns, struct route_rule *rule);
bool route_rule_matches(const struct net_ns *ns, const struct route_rule *rule,
			const struct route_key *key);
