// The inside of a network namespace.
//
// Locking: links join namespaces, so net_mutex covers them all, with their interfaces and their IP
//          and netlink sockets. Every function in net/ip, net/tcp and net/link runs under it unless
//          it says otherwise. Take it with NET_GUARD. Nothing is delivered from within a send:
//          packets wait as deferred work, which runs just before the lock is dropped.
#pragma once

#include "base/cred.h"
#include "base/hash.h"
#include "base/mutex.h"
#include "base/timer.h"
#include "net/core/address.h"
#include "net/core/conf.h"
#include "net/core/counters.h"

// The clock and the source of randomness, which tests replace.
struct net_clock {
	int64_t (*now)(struct net_clock *clock);
	uint64_t key[2]; // of the keyed hash
};

struct net_ns;

struct net_timer {
	void (*fire)(struct net_ns *ns, struct net_timer *timer);
	int64_t deadline;
	struct tree_node node; // its key may be earlier than the deadline
};

struct net_work {
	// It may drop the lock for a while.
	void (*run)(struct net_ns *ns, struct net_work *work);
	struct list_node node;
};

enum { COOKIES_NEVER, COOKIES_WHEN_FULL, COOKIES_ALWAYS };
// The first is what Linux leaves a TCP socket under memory pressure. We never shrink a buffer.
enum { BUFFER_ASSURED, BUFFER_AT_START, BUFFER_TUNED_MAX, BUFFER_SIZES };

enum { REUSE_NEVER, REUSE_ALWAYS, REUSE_ON_LOOPBACK };

// /proc/sys/net.
// How long a tracked connection lives: the setting's name after "nf_conntrack_", and its seconds.
// clang-format off
#define CONNTRACK_TIMEOUTS(ROW) \
	ROW(GENERIC_LIFE, "generic_timeout", 600) \
	ROW(ICMP_LIFE, "icmp_timeout", 30) \
	ROW(ICMPV6_LIFE, "icmpv6_timeout", 30) \
	ROW(CLOSE_LIFE, "tcp_timeout_close", 10) \
	ROW(CLOSE_WAIT_LIFE, "tcp_timeout_close_wait", 60) \
	ROW(ESTABLISHED_LIFE, "tcp_timeout_established", 432000) \
	ROW(FIN_WAIT_LIFE, "tcp_timeout_fin_wait", 120) \
	ROW(LAST_ACK_LIFE, "tcp_timeout_last_ack", 30) \
	ROW(SYN_RECV_LIFE, "tcp_timeout_syn_recv", 60) \
	ROW(SYN_SENT_LIFE, "tcp_timeout_syn_sent", 120) \
	ROW(TIME_WAIT_LIFE, "tcp_timeout_time_wait", 120) \
	ROW(UNACKNOWLEDGED_LIFE, "tcp_timeout_unacknowledged", 300) \
	ROW(UDP_LIFE, "udp_timeout", 30) \
	ROW(UDP_STREAM_LIFE, "udp_timeout_stream", 120)
// clang-format on
#define TIMEOUT_ID(id, name, seconds) id,
enum conntrack_timeout { CONNTRACK_TIMEOUTS(TIMEOUT_ID) CONNTRACK_LIVES };

struct net_settings {
	int port_range[2], ping_groups[2];
	int unprivileged_port_start, backlog_max, default_ttl;
	int keepalive_time, keepalive_interval, keepalive_probes, fin_timeout;
	int syn_cookies, syn_backlog_max, syn_retries, retries, time_wait_reuse;
	int slow_start_after_idle, nonlocal_bind, ignores_echoes, ignores_broadcast_echoes;
	int bridge_filters_ipv4, bridge_filters_ipv6, bridge_filters_arp;
	int conntrack_lives[CONNTRACK_LIVES];
	int conf_of_all[CONFS], conf_of_new[CONFS];
	int receive_buffers[BUFFER_SIZES], send_buffers[BUFFER_SIZES];
	uint8_t *reserved_ports; // a bit for each port, or NULL
};

static inline bool port_is_reserved(const struct net_settings *settings, uint16_t port)
{
	return settings->reserved_ports && settings->reserved_ports[port / 8] & 1 << port % 8;
}

struct egress;
struct icmp_report;
struct interface;
struct interface_address;
struct netlink_request;
struct packet;
struct route;
struct snapshot;
struct socket;

// What NAT has made of a connection.
struct translation {
	struct endpoint original_destination;
	struct endpoint peer_local, peer_remote; // its ends as the peer names them
};

// What a namespace hands up to the protocols, like Linux's inet_protos and netdev notifiers.
// net/namespace.c chooses them, so IP and the interfaces need not know of any.
struct net_protocols {
	// A whole packet that is for this host.
	void (*receive)(struct net_ns *, const struct packet *);
	void (*receive_echo_reply)(struct net_ns *, const struct packet *, uint16_t id);
	void (*receive_error)(struct net_ns *, const struct icmp_report *);
	long (*filter)(struct net_ns *, unsigned hook, struct packet *, struct egress *);
	// NETLINK_NETFILTER: takes one request, and from `more` the rest of its batch.
	long (*serve_netfilter)(struct netlink_request *, struct cursor *more);
	// Of a TCP connection, by its ends as a socket here names them. -ENOENT if it is not
	// tracked.
	long (*find_translation)(struct net_ns *, struct endpoint local, struct endpoint remote,
				 struct translation *out);
	// For packet sockets.
	void (*capture)(struct interface *, const struct packet *, bool outgoing);
	// Each says that it is new or changed, or else that it has gone.
	void (*link_changed)(struct interface *, bool exists);
	void (*address_changed)(const struct interface_address *, bool exists);
	void (*route_changed)(const struct route *, bool exists);
};

struct net_ns {
	struct ref ref;
	struct account *account; // pays for what belongs to no socket
	struct user_ns *owner;
	uint64_t cookie;
	const struct net_protocols *protocols;
	struct net_clock *clock; // NULL for the host's
	struct timer alarm, ending;

	// net_mutex covers the rest.
	struct list_node node, entered_node;
	int64_t now; // when it was entered
	int64_t alarm_at;
	struct tree timers;
	struct list work;
	uint64_t key[2], draws; // sequence numbers, cookies and ports are SipHash under this secret
	struct net_settings settings;

	struct list interfaces, addresses, routes, route_rules, neighbours;
	struct interface *loopback;
	struct list removed_interfaces; // of those that were given, whose threads may still look
	struct list ids, known_as;	// of net_ns_id: those that it gave, and those for it
	struct interface *relay;	// or NULL; see inet_is_for_relay
	bool is_beside_host;		// its addresses are also those of a namespace of the host's
	bool exposes_listeners;		// as it then does, though its relay is routed
	bool is_hosts;			// and it lists the host's; see relay_set_host_listeners
	bool is_reconfigured;		// the guest has changed an interface, an address or a route
	bool differs_from_host;		// and that was one that it was given
	bool has_rules;
	bool is_ending;
	int last_index;
	size_t interface_count, address_count, route_count, rule_count;
	struct path_mtus *path_mtus;
	struct netfilter *netfilter; // NULL until it is first used
	unsigned hooks;		     // a bit for each at which netfilter has work

	struct list looped; // of packet.node
	size_t looped_count;
	struct net_work deliver_looped;
	struct list reassemblies;
	size_t reassembly_bytes;
	int64_t icmp_budget_at;

	struct list sockets, raw_sockets, netlink_sockets, packet_sockets;
	struct list members; // sockets that have ever joined a group
	struct hash_table ports, connections;
	uint32_t port_offset;
	size_t time_wait_count;
	uint64_t counters[NET_COUNTERS], ipv6_counters[NET_COUNTERS];
};

struct net_ns *net_ns_get(struct net_ns *ns);
// Fires the timers that are due, and gives the time of the next. Hold no lock.
int64_t net_run_timers(struct net_ns *ns);

extern struct mutex net_mutex; // RANK_NET
extern struct list net_namespaces;

struct net_ns *net_lock(struct net_ns *ns);
// Lets the holder of the lock use another namespace too: its time, work and timers.
void net_enter(struct net_ns *ns);
void net_unlock(void);

static inline void net_unlockp(struct net_ns **ns)
{
	net_unlock();
}

#define NET_GUARD(ns) CLEANUP(net_unlockp) struct net_ns *PASTE(guard_, __COUNTER__) = net_lock(ns)

// NEVER disarms it.
void net_timer_set(struct net_ns *ns, struct net_timer *timer, int64_t deadline);

static inline bool net_timer_is_set(const struct net_timer *timer)
{
	return timer->node.height;
}

// Does nothing to work that is already waiting.
void net_defer(struct net_ns *ns, struct net_work *work);

// For what an attacker must not predict: sequence numbers, cookies, ports and identifiers.
uint64_t net_keyed_hash(struct net_ns *ns, const void *data, size_t len);
uint64_t net_random(struct net_ns *ns);

static inline bool net_capable(const struct net_ns *ns, const struct cred *cred, int capability)
{
	return cred_capable_in(cred, ns->owner, capability);
}
