// Tracked connections, and the translation of their addresses.
//
// A connection has a tuple for each direction. NAT only ever changes the reply's tuple, when the
// first packet passes, and every packet is then rewritten to the inverse of the other direction's.
// A connection can be looked up once its first packet has passed the last hook, which confirms it.
// Packets name their connection by its id, so they need no reference to it.
#pragma once

#include "net/netfilter/netfilter.h"

enum { CONNECTIONS_MAX = 262144 };
enum end { SOURCE, DESTINATION };
enum direction { ORIGINAL, REPLY };

// It has no padding, so it is hashed and compared as bytes. An ICMP query's id stands as the
// asker's port, and its type and code as the other.
struct tuple {
	struct ip_address address[2];
	uint16_t port[2], zone;
	uint8_t protocol;
	uint8_t is_answer; // to an ICMP query
};

struct connection {
	struct connection_side {
		struct hash_node node;
		struct tuple tuple;
		enum direction direction;
		uint32_t sent, acked; // TCP's latest sequence numbers
	} sides[2];
	struct tree_node id_node;
	struct list_node unconfirmed_node;
	struct net_timer timer;
	int64_t began_at;
	uint32_t status; // IPS_
	uint32_t mark;
	uint8_t tcp_state; // TCP_CONNTRACK_
	bool is_reopening; // a SYN has come that its state did not expect
};

struct conntrack {
	struct hash_table by_tuple;
	struct tree by_id;
	uint64_t last_id;
	size_t count;
	// These two are emptied before the lock is dropped.
	struct list unconfirmed;
	struct list rewritten; // of packet.node, which hold the bytes that packets under way borrow
	struct net_work sweep;
};

// A packet at a hook.
struct passage {
	struct net_ns *ns;
	enum ip_hook hook;
	struct packet *packet;
	const struct interface *in; // NULL if there is none
	const struct egress *egress;
	struct connection *connection;
	uint16_t zone; // in which it is to be tracked
};

struct nat_range {
	uint32_t flags; // NF_NAT_RANGE_
	struct ip_address min, max;
	uint16_t min_port, max_port, base_port;
};

static inline bool tuple_is_icmp(const struct tuple *tuple)
{
	return tuple->protocol == icmp_protocol(ip_is_v4(tuple->address[SOURCE]));
}

static inline bool has_ports(uint8_t protocol)
{
	return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP;
}

static inline int64_t connection_time_left(const struct net_ns *ns, const struct connection *c)
{
	return MAX(c->timer.deadline - ns->now, 0L);
}

// conntrack.c
struct conntrack *conntrack_of(struct net_ns *ns);
struct tuple tuple_invert(const struct tuple *tuple);
// Makes the tuple of an ICMP message that has this header. -EINVAL unless it asks or answers.
MUST_USE long tuple_set_icmp(struct tuple *tuple, uint8_t type, uint8_t code, uint16_t id);
uint8_t tuple_icmp_type(const struct tuple *tuple);
struct connection *connection_find(struct net_ns *ns, const struct tuple *tuple,
				   enum direction *direction);
struct connection *connection_by_id(struct net_ns *ns, uint64_t id);
struct connection *connection_new(struct net_ns *ns, const struct tuple *original);
// -EEXIST if another has one of its tuples.
MUST_USE long connection_confirm(struct net_ns *ns, struct connection *connection);
// Keeps one that is not confirmed while the answer to its packet goes round the loopback.
void connection_linger(struct net_ns *ns, struct connection *connection);
void connection_free(struct net_ns *ns, struct connection *connection);
// Finds or makes the packet's connection, and follows its state.
MUST_USE long conntrack_follow(struct passage *p);
// Keeps the bytes of the packet's payload until the lock is dropped.
MUST_USE long conntrack_keep(struct net_ns *ns, const struct packet *packet);
void conntrack_free(struct net_ns *ns);

// nat.c
// The end that NAT changes at a hook.
enum end nat_end(enum ip_hook hook);
// Whether the chains of type nat are still to choose for this packet's connection.
bool nat_is_open(const struct passage *p);
// Each gives NF_ACCEPT or NF_DROP.
int nat_bind(struct passage *p, struct nat_range range);
int nat_masquerade(struct passage *p, struct nat_range range);
int nat_redirect(struct passage *p, struct nat_range range);
MUST_USE long nat_rewrite(struct passage *p);

// ctnetlink.c
MUST_USE long ctnetlink_serve(struct netlink_request *request, uint8_t family,
			      struct cursor attributes);
