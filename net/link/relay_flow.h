// The inside of the relay. A TCP flow is a socket of this stack that stands in for the far end, so
// the guest talks real TCP. An association, of UDP or of echoes, turns packets into frames and
// back. An echo's identifier counts as the guest's port.
//
// Locking: the namespace's lock covers all, and is held around host calls, none of which waits.
#pragma once

#include "base/poller.h"
#include "base/relay_protocol.h"
#include "net/tcp/tcp.h"

struct flow;

struct relay {
	struct interface interface;
	struct poller_watch control;
	struct tree unanswered; // of flow.id_node
	struct list unasked;	// of flow.unasked_node: the control channel had no room
	struct list notices;	// about listeners, for which it had no room either
	size_t notice_count;
	struct hash_table associations;
	struct list associations_by_use;
	size_t flow_count;
	uint64_t last_id;
	struct slice buffer;
	void (*cancel)(struct flow *flow); // tells the gofer that its answer is not needed
};

struct flow {
	struct relay *relay;
	uint8_t protocol;
	struct endpoint guest, far;
	uint32_t origin; // as log_origin
	struct tree_node id_node;
	struct list_node unasked_node;
	struct poller_watch watch; // without a descriptor until the gofer has answered
	bool readable, ended;
	struct net_work pump;
	struct timer reaper;

	struct tcp_socket *tcp;
	struct wait_entry tcp_events;
	bool got_end;
	bool is_direct; // the guest's socket is in this namespace

	struct hash_node association_node;
	struct list_node use_node;
	struct net_timer idle;
	struct list held; // of packet.node: datagrams that wait for the answer
	size_t held_count;
};

// NULL at the limit.
struct flow *flow_new(struct relay *relay, uint8_t protocol, struct endpoint guest,
		      struct endpoint far);
struct flow *flow_find_association(struct relay *relay, uint8_t protocol, struct endpoint guest,
				   struct endpoint far);
// Takes the socket.
void flow_set_tcp(struct flow *flow, struct tcp_socket *tcp);
// Takes the gofer's descriptor.
void flow_start(struct flow *flow, hostfd fd);
void flow_refuse(struct flow *flow, int error);
// Of a UDP datagram or an echo request. `data` is borrowed.
MUST_USE long flow_parse_datagram(const struct packet *packet, struct endpoint *from,
				  struct endpoint *to, struct slice *data);
void flow_send_datagram(struct flow *flow, const struct packet *packet);
void flow_end(struct flow *flow);
