// AF_PACKET sockets, which see the frames of the sandbox's own links.
//
// Trust:   a ring is memory that the guest shares. Only its status words are ever read back, and
//          every offset is the Sentry's own.
// Linux:   as packet(7), with receive rings of versions 2 and 3. There is no transmit ring, fanout
//          or virtio-net header. Nothing can be sent on a link to the outside.
#pragma once

#include <linux/if_packet.h>

#include "base/host.h"
#include "base/text.h"
#include "net/core/socket.h"
#include "net/ip/ip.h"

enum { PACKET_MEMBERSHIPS_MAX = 64, PACKET_RING_MAX = 256 << 20 };

// One frame as a socket gets it.
struct capture {
	struct list_node node;
	struct slice bytes; // those that its filter kept
	uint32_t len;	    // before that
	uint16_t network_at;
	struct sockaddr_ll from;
	int64_t time;
};

struct packet_ring {
	struct host_file *memory; // NULL if there is no ring
	struct tpacket_req3 shape;
	uint32_t head; // the frame, or for version 3 the block, that is written next
	// Of the block that is being filled.
	uint32_t used, count, last_at;
	uint64_t sequence;
	struct tpacket_bd_ts first_time, last_time;
	struct net_timer retire;
};

struct packet_socket {
	struct socket socket;
	struct list_node node;
	uint16_t type; // the EtherType that it wants: 0 for none, or ETH_P_ALL
	int device;    // 0 for any, and -1 once its own has gone
	int tells_details, ignores_outgoing, version, reserve, original_device;
	struct list received;
	size_t queued_cost;
	struct tpacket_stats counts;
	size_t membership_count;
	struct packet_mreq memberships[PACKET_MEMBERSHIPS_MAX];
	struct packet_ring ring;
};

// socket.c
MUST_USE long packet_socket_new(struct net_ns *ns, const struct socket_caller *caller,
				struct socket_kind kind, struct socket **out);
// For struct net_protocols.
void packet_sockets_capture(struct interface *interface, const struct packet *packet,
			    bool outgoing);
void packet_sockets_forget(const struct interface *interface);
// Every packet socket of the namespace, which is locked.
MUST_USE long packet_sockets_snapshot(struct snapshot *s, struct net_ns *ns);
void packet_sockets_show(const struct net_ns *ns, const struct cred *reader, struct text *out);

// ring.c. The namespace is locked.
MUST_USE long packet_ring_create(struct packet_socket *p, struct cursor request);
void packet_ring_free(struct packet_socket *p);
// False if there is no room.
bool packet_ring_put(struct packet_socket *p, const struct capture *capture);
bool packet_ring_is_readable(const struct packet_socket *p);
