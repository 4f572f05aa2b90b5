// IPv4 and IPv6. Inside the stack a packet's IP header is a set of fields, which only a link to the
// outside turns into bytes and back.
//
// Trust:   every packet is hostile, including those from the loopback, which raw sockets feed.
// Linux:   IP options and extension headers are skipped, and are lost when a packet is forwarded.
//          Fragments are always joined first, as under connection tracking.
#pragma once

#include "net/core/bytes.h"
#include "net/core/route.h"

enum {
	IPV4_HEADER = 20,
	IPV6_HEADER = 40,
	IP_HEADER_MAX = IPV6_HEADER + 8, // with a fragment header
	IP_LENGTH_MAX = 65535,
	TRANSPORT_HEADER_MAX = 60,
};

// As the bits of nftables' "ct state".
enum {
	TRACKED_INVALID = 1,
	TRACKED_ESTABLISHED = 2,
	TRACKED_RELATED = 4,
	TRACKED_NEW = 8,
	UNTRACKED = 64
};

// What connection tracking has found out about a packet, within one namespace.
struct packet_tracking {
	uint64_t id;   // of its connection, or 0
	uint8_t state; // 0 if it has not been looked at
	bool is_reply;
	bool is_looped;	 // it came through the loopback, whichever interface it appears on
	bool is_refused; // the answer belongs to its connection, even if that was never made
};

// Of a packet that is on a link, or has come by one. Otherwise it is zeroed.
struct link_header {
	uint8_t to[ETH_ALEN], from[ETH_ALEN];
	uint16_t type;
	uint8_t hops; // how many veths it has crossed since IP last had it
};

struct packet {
	struct list_node node;
	void (*receive)(struct packet *); // while it waits to arrive
	struct link_header link;
	bool is_opaque; // it has no IP fields, and the payload is all that follows the link header
	struct interface *interface; // that it arrived on
	struct ip_address source, destination;
	uint8_t protocol, ttl, tos;
	bool dont_fragment, more_fragments;
	uint16_t fragment_offset; // in bytes
	uint32_t id;

	bool verified; // its transport checksum needs no check
	bool to_group; // it arrived for a broadcast or multicast address
	bool foreign;  // it is for a host that its link stands in for
	bool is_local; // its sender routed it to this host, whatever its header says
	// Where in `header` the transport checksum is still to be put, or 0.
	uint8_t checksum_at;
	uint16_t segment_size; // if it stands for several TCP segments or UDP datagrams

	uint32_t mark;
	struct packet_tracking tracking;
	const struct socket *sender; // or NULL; a clone has none
	bool stands_in;		     // it was sent in another host's stead

	// What follows the IP header. Either `header` is the transport's whole header, or it is
	// empty.
	uint8_t header_len;
	uint8_t header[TRANSPORT_HEADER_MAX];
	struct slice payload; // borrowed
	struct chunk *held; // by a clone: the payload that it was made with, which NAT may replace
};

static inline bool packet_is_v4(const struct packet *packet)
{
	return ip_is_v4(packet->destination);
}

static inline uint64_t *counters_for(struct net_ns *ns, struct ip_address address)
{
	return ip_is_v4(address) ? ns->counters : ns->ipv6_counters;
}

static inline void count_packet(struct net_ns *ns, const struct packet *packet,
				enum net_counter counter)
{
	counters_for(ns, packet->destination)[counter] += !packet->foreign;
}

static inline size_t packet_len(const struct packet *packet)
{
	return packet->header_len + packet->payload.len;
}

static inline size_t ip_header_size(struct ip_address address)
{
	return ip_is_v4(address) ? IPV4_HEADER : IPV6_HEADER;
}

// The most that can follow the IP header.
static inline size_t ip_payload_max(struct ip_address address)
{
	return IP_LENGTH_MAX - (ip_is_v4(address) ? IPV4_HEADER : 0);
}

// With its IP header. For a burst, that of its longest segment.
static inline size_t packet_wire_size(const struct packet *packet)
{
	size_t data = packet->segment_size ? MIN(packet->payload.len, (size_t)packet->segment_size)
					   : packet->payload.len;
	return (packet->is_opaque ? 0 : ip_header_size(packet->destination)) + packet->header_len +
	       data;
}

static inline uint16_t packet_link_type(const struct packet *packet)
{
	return packet_is_v4(packet) ? ETHERTYPE_IP : ETHERTYPE_IPV6;
}

static inline struct route_key route_key_of(const struct packet *packet)
{
	return (struct route_key){ packet->source, packet->destination, .mark = packet->mark,
				   .protocol = packet->protocol };
}

// A cursor at the transport's header, and the bytes that are left once it has been read.
static inline struct cursor packet_head(const struct packet *packet)
{
	return packet->header_len ? cursor_of(packet->header, packet->header_len)
				  : slice_cursor(packet->payload);
}

static inline struct slice packet_rest(const struct packet *packet, struct cursor head)
{
	return packet->header_len ? packet->payload
				  : slice_after(packet->payload, packet->payload.len - head.left);
}

// packet.c
struct packet *packet_clone(struct account *account, const struct packet *packet);
void packet_put(struct packet *packet);
DEFINE_OWNED(packet)
// The packet as on the wire, with its checksum.
MUST_USE long packet_flatten(struct account *account, const struct packet *packet, bool with_ip,
			     struct slice *out);
// Moves TCP's or UDP's header into `header`, where it may be changed, and leaves the checksum to be
// put in later. Any other packet, or a damaged one, stays as it is and gives -EINVAL.
MUST_USE long packet_pull(struct packet *packet);
// Borrows each piece of a packet.
typedef void packet_taker(void *context, struct packet *piece);
// Cuts a burst, whose header has been pulled, into its segments or datagrams.
void packet_segment(const struct packet *burst, packet_taker *take, void *context);
MUST_USE long ip_header_put(struct writer *out, const struct packet *packet);

enum ip_origin {
	IP_FROM_LINK,
	IP_FROM_QUOTE,	// in an ICMP error, so probably cut short
	IP_FROM_SOCKET, // the length and the checksum are not filled in
};
// The payload is borrowed from `bytes`.
MUST_USE long ip_parse(struct slice bytes, enum ip_origin origin, struct packet *out);
// Gives an opaque packet its IP fields, or leaves it as it is.
MUST_USE long ip_parse_opaque(struct packet *packet);

// checksum.c: sums are in the byte order of what was summed.
uint64_t checksum_add(uint64_t sum, const void *data, size_t len);
uint16_t checksum_fold(uint64_t sum);
uint64_t checksum_pseudo_header(const struct packet *packet);
// Over the transport's bytes: 0 if their checksum is right, or the one to put in if it is zeroed.
uint16_t packet_checksum(const struct packet *packet);

static inline bool packet_is_intact(const struct packet *packet)
{
	return packet->verified || !packet_checksum(packet);
}

// As Linux numbers them.
enum ip_hook { HOOK_PREROUTING, HOOK_INPUT, HOOK_FORWARD, HOOK_OUTPUT, HOOK_POSTROUTING, HOOKS };

// Applies netfilter's rules, which may change the packet, or drop it with -EPERM. The first two
// hooks have no `egress`, and HOOK_OUTPUT may choose another.
static inline MUST_USE long ip_filter(struct net_ns *ns, enum ip_hook hook, struct packet *packet,
				      struct egress *egress)
{
	return unlikely(ns->hooks & 1U << hook) ? ns->protocols->filter(ns, hook, packet, egress)
						: 0;
}

// ip.c
// Sends it on, in fragments if it must. -EMSGSIZE if it is too big for that.
MUST_USE long ip_send(struct net_ns *ns, struct packet *packet, const struct egress *egress);
// For an answer of the stack's own. It chooses the source if that is "any".
void ip_send_reply(struct net_ns *ns, struct packet *reply, const struct packet *cause);
// Counts a packet that crosses a link, and shows it to packet sockets.
void link_note_packet(struct interface *interface, const struct packet *packet, bool outgoing);
// The last step of sending or forwarding, after netfilter.
MUST_USE long ip_output(struct net_ns *ns, struct packet *packet, const struct egress *egress);
// Has `receive` take a copy later, as arriving on `interface`. Gives the copy, or NULL if it was
// dropped.
struct packet *packet_queue(struct interface *interface, const struct packet *packet,
			    void (*receive)(struct packet *));
// Drops those that wait to arrive on the interface.
void packets_unqueue(const struct interface *interface);
// Has a copy arrive at IP on `interface`, later.
void ip_loop(struct interface *interface, const struct packet *packet);
// Takes a packet that has come by its interface's link, and may be opaque.
void ip_receive(struct packet *packet);
// The same for a whole one that has passed HOOK_PREROUTING.
void ip_route_input(struct net_ns *ns, struct packet *packet);

// forward.c
// Takes a packet that is not for an address of this host's, unless a route makes it local.
bool ip_forward(struct net_ns *ns, struct packet *packet);

// fragment.c
MUST_USE long ip_fragment(struct net_ns *ns, const struct packet *packet, unsigned mtu,
			  packet_taker *take, void *context);
// Gives the whole packet once this fragment completes it.
struct packet *ip_reassemble(struct net_ns *ns, const struct packet *fragment);
// How many packets of one version are being reassembled. Adds what they cost to *bytes.
size_t ip_count_reassemblies(const struct net_ns *ns, bool v4, size_t *bytes);
void ip_forget_fragments(struct net_ns *ns);

// icmp.c
enum icmp_error { ICMP_NO_PORT, ICMP_NO_PROTOCOL, ICMP_NO_HOST, ICMP_FORBIDDEN };

// An error that came back for a packet of ours.
struct icmp_report {
	const struct packet *carrier;
	struct packet quoted;
	uint8_t type, code;
	uint32_t info; // the MTU, if `error` is EMSGSIZE
	int error;
	bool hard; // trying again will not help
};

void icmp_receive(struct net_ns *ns, const struct packet *packet);
void icmp_send_error(struct net_ns *ns, const struct packet *cause, enum icmp_error error);
// "Destination unreachable", with any code.
void icmp_send_unreachable(struct net_ns *ns, const struct packet *cause, uint8_t code);
void icmp_send_expired(struct net_ns *ns, const struct packet *cause);
void icmp_send_too_big(struct net_ns *ns, const struct packet *cause, unsigned mtu);
bool icmp_is_error(bool v4, uint8_t type);

static inline uint8_t icmp_protocol(bool v4)
{
	return v4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
}
