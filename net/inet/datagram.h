// UDP, ping and raw sockets, which differ only in what they put before the data.
#pragma once

#include "net/inet/inet.h"

enum { UDP_HEADER = 8, UDP_CHECKSUM_AT = 6 };
enum { ECHO_HEADER = 8, ECHO_CHECKSUM_AT = 2, ECHO_ID_AT = 4 };

// Where a datagram is to go, and what its control messages said.
struct send_plan {
	struct endpoint to;
	struct ip_address source; // "any" if the route is to choose
	int device, ttl, tos;	  // ttl and tos are -1 for the socket's
	bool dont_fragment;
	uint16_t segment_size; // unless 0, the data is cut into datagrams of this size
};

struct datagram_socket {
	struct inet_socket inet;
	struct list_node member_node; // once it has joined a group
	struct list_node raw_node;
	struct list received, errors; // of datagram.node
	size_t queued_cost;
	uint64_t dropped;

	int corked, segment_size;
	int may_coalesce;  // UDP_GRO, which permits it but does not ask for it
	struct slice held; // the beginning of a datagram, under UDP_CORK or MSG_MORE
	struct send_plan held_plan;

	int checksum_at;	 // IPV6_CHECKSUM, or -1
	uint32_t icmp_filter[8]; // a set bit blocks that type
};

static inline struct datagram_socket *datagram_of(struct socket *socket)
{
	return container_of(socket, struct datagram_socket, inet.socket);
}

// datagram.c
extern const struct option_table udp_option_table;
struct inet_socket *datagram_new(struct net_ns *ns, struct account *account,
				 struct socket_kind kind);

// datagram_send.c
MUST_USE long datagram_send(struct socket *socket, const struct socket_caller *caller,
			    struct message *message);
MUST_USE long datagram_flush_locked(struct datagram_socket *d);
// Borrows `data`.
struct packet udp_packet(struct endpoint from, struct endpoint to, struct slice data);

// datagram_receive.c
// Checks the header and the checksum. `data` is borrowed.
MUST_USE long udp_parse(const struct packet *packet, struct endpoint *from, struct endpoint *to,
			struct slice *data);
void udp_receive(struct net_ns *ns, const struct packet *packet);
void ping_receive(struct net_ns *ns, const struct packet *packet, uint16_t id);
// Whether any raw socket wanted it.
bool raw_receive(struct net_ns *ns, const struct packet *packet);
void datagram_report(struct net_ns *ns, const struct icmp_report *report);
MUST_USE long datagram_receive(struct socket *socket, struct message *message);
MUST_USE long datagram_measure(struct socket *socket, unsigned request);
void datagram_purge_locked(struct datagram_socket *d);
MUST_USE long datagram_queue_snapshot(struct snapshot *s, struct datagram_socket *d,
				      struct list *queue);

// save.c
MUST_USE long datagram_snapshot(struct snapshot *s, struct datagram_socket *d);
