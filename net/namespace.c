#include "net/namespace.h"

#include <limits.h>
#include <net/if_arp.h>

#include "base/host.h"
#include "net/core/nsid.h"
#include "net/core/settings.h"
#include "net/inet/datagram.h"
#include "net/link/busy_poll.h"
#include "net/netfilter/netfilter.h"
#include "net/netlink/netlink.h"
#include "net/packet/packet.h"
#include "net/tcp/tcp.h"

// A flush counts its steps, so that time in which we did not run is not held against a peer.
#define FLUSH_STEP MILLISECOND
#define ENDING_STEP (100 * MILLISECOND)
enum { FLUSH_STALL_MAX = 10000, HURRIED_STALL_MAX = 1000, HURRIED_STEPS_MAX = 10000 };

#define SECONDS(id, name, seconds) seconds,
static const struct net_settings default_settings = {
	.port_range = { 32768, 60999 },
	.ping_groups = { 0, INT_MAX },
	.unprivileged_port_start = 1024,
	.backlog_max = 4096,
	.default_ttl = 64,
	.keepalive_time = 7200,
	.keepalive_interval = 75,
	.keepalive_probes = 9,
	.fin_timeout = 60,
	.syn_cookies = COOKIES_WHEN_FULL,
	.syn_backlog_max = 4096,
	.syn_retries = 6,
	.retries = 15,
	.time_wait_reuse = REUSE_ON_LOOPBACK,
	.slow_start_after_idle = 1,
	.ignores_broadcast_echoes = 1,
	.bridge_filters_ipv4 = 1,
	.bridge_filters_ipv6 = 1,
	.bridge_filters_arp = 1,
	.conntrack_lives = { CONNTRACK_TIMEOUTS(SECONDS) },
	.receive_buffers = { 4 << 10, 128 << 10, 6 << 20 },
	.send_buffers = { 4 << 10, 16 << 10, 4 << 20 },
};

static void refuse_protocol(struct net_ns *ns, const struct packet *packet)
{
	count_packet(ns, packet, IP_IN_UNKNOWN_PROTOCOLS);
	icmp_send_error(ns, packet, ICMP_NO_PROTOCOL);
}

static void receive(struct net_ns *ns, const struct packet *packet)
{
	bool taken = !packet->foreign && raw_receive(ns, packet);
	if (packet->protocol == IPPROTO_TCP)
		tcp_receive(ns, packet);
	else if (packet->foreign)
		return;
	else if (packet->protocol == IPPROTO_UDP)
		udp_receive(ns, packet);
	else if (packet->protocol == icmp_protocol(packet_is_v4(packet)))
		icmp_receive(ns, packet);
	else if (!taken && packet->protocol != IPPROTO_NONE)
		refuse_protocol(ns, packet);
}

static void receive_error(struct net_ns *ns, const struct icmp_report *report)
{
	if (report->quoted.protocol == IPPROTO_TCP)
		tcp_report(ns, report);
	datagram_report(ns, report);
}

static void link_changed(struct interface *interface, bool exists)
{
	if (!exists) {
		packets_unqueue(interface);
		packet_sockets_forget(interface);
	}
	rtnetlink_announce_link(interface, exists);
}

static const struct net_protocols protocols = {
	.receive = receive,
	.receive_echo_reply = ping_receive,
	.receive_error = receive_error,
	.filter = netfilter_apply,
	.serve_netfilter = nfnetlink_serve,
	.find_translation = conntrack_find_translation,
	.capture = packet_sockets_capture,
	.link_changed = link_changed,
	.address_changed = rtnetlink_announce_address,
	.route_changed = rtnetlink_announce_route,
};

static void loop_back(struct interface *interface, const struct packet *packet,
		      struct ip_address next_hop)
{
	// As on Linux, it appears to arrive on the interface that has the address.
	const struct interface_address *owner = address_owner(interface->ns, next_hop);
	ip_loop(owner ? owner->interface : interface, packet);
}

static long loopback_create(struct net_ns *ns)
{
	static const struct link_ops ops = { .transmit = loop_back };
	ns->loopback = NEW(ns->account, struct interface);
	if (!ns->loopback)
		return -ENOMEM;
	*ns->loopback = (struct interface){ .ops = &ops,
					    .host_index = LOOPBACK_INDEX,
					    .name = "lo",
					    .flags = IFF_LOOPBACK,
					    .type = ARPHRD_LOOPBACK,
					    .mtu = LOOPBACK_MTU,
					    .mtu_max = LOOPBACK_MTU,
					    .queue_length = TRANSMIT_QUEUE_LENGTH,
					    .carrier = true,
					    .in_memory = true };
	NET_GUARD(ns);
	list_append(&net_namespaces, &ns->node);
	ns->cookie = net_random(ns) | 1;
	interface_register(ns, ns->loopback);
	return 0;
}

static void end_when_idle(struct timer *ending);

static void ring(struct timer *alarm)
{
	net_run_timers(container_of(alarm, struct net_ns, alarm));
}

struct net_ns *net_ns_new_with_clock(struct account *account, struct user_ns *owner,
				     struct net_clock *clock)
{
	OWNED(net_ns) ns = NEW(account, struct net_ns);
	if (!ns)
		return NULL;
	*ns = (struct net_ns){ .account = account,
			       .owner = user_ns_get(owner),
			       .protocols = &protocols,
			       .clock = clock,
			       .alarm.fire = ring,
			       .ending.fire = end_when_idle,
			       .alarm_at = NEVER,
			       .settings = default_settings };
	ref_init(&ns->ref);
	for (int conf = 0; conf < CONFS; conf++)
		ns->settings.conf_of_all[conf] = ns->settings.conf_of_new[conf] =
			conf_rows[conf].first;
	if (clock)
		memcpy(ns->key, clock->key, sizeof ns->key);
	return loopback_create(ns) == 0 ? MOVE(ns) : NULL;
}

static long raise_loopback(struct net_ns *ns)
{
	NET_GUARD(ns);
	return interface_set_up(ns->loopback, true);
}

struct net_ns *net_ns_new(struct account *account, struct user_ns *owner, bool loopback_up)
{
	OWNED(net_ns) ns = net_ns_new_with_clock(account, owner, NULL);
	return !ns || (loopback_up && raise_loopback(ns) < 0) ? NULL : MOVE(ns);
}

// As on Linux, connections that were closed go on for as long as they have a link to send by.
static bool is_still_sending(struct net_ns *ns)
{
	LIST_FOR_EACH(interface, &ns->interfaces, struct interface, node)
		if (interface->ops->kind && interface_is_running(interface))
			return !ns->clock && tcp_undelivered_bytes(ns, false);
	return false;
}

static bool try_to_empty(struct net_ns *ns)
{
	NET_GUARD(ns);
	if (is_still_sending(ns))
		return false;
	ns->is_ending = true;
	list_remove(&net_namespaces, &ns->node);
	tcp_forget_orphans(ns);
	ip_forget_fragments(ns);
	netfilter_free(ns);
	interfaces_free(ns);
	LIST_FOR_EACH(entry, &ns->ids, struct net_ns_id, node)
		nsid_remove(entry);
	LIST_FOR_EACH(entry, &ns->known_as, struct net_ns_id, peer_node) {
		rtnetlink_announce_nsid(entry->ns, entry->id, false);
		nsid_remove(entry);
	}
	return true;
}

static void end_when_idle(struct timer *ending)
{
	struct net_ns *ns = container_of(ending, struct net_ns, ending);
	if (!try_to_empty(ns)) {
		timer_set(ending, deadline_after(ENDING_STEP));
		return;
	}
	timer_cancel(&ns->alarm);
	user_ns_put(ns->owner);
	mem_free(ns->settings.reserved_ports);
	mem_free(ns);
}

void net_ns_put(struct net_ns *ns)
{
	if (ref_put(&ns->ref))
		end_when_idle(&ns->ending);
}

static size_t undelivered_bytes(struct net_ns *ns, bool all_will_close)
{
	NET_GUARD(ns);
	return tcp_undelivered_bytes(ns, all_will_close);
}

// A routed relay serves one program, whose data the host would have gone on sending. A container's
// link goes when it does, and other members of its pod may keep the namespace busy.
size_t net_ns_flush(struct net_ns *ns, const atomic_bool *hurried)
{
	busy_poll_pause(); // which sends the frames that a busy link has gathered
	bool is_routed = ns->relay && !ns->is_beside_host && !ns->exposes_listeners;
	size_t least = SIZE_MAX, left;
	for (int64_t steps = 0, stalled = 0; (left = undelivered_bytes(ns, is_routed)); steps++) {
		stalled = left < least ? 0 : stalled + 1;
		least = MIN(least, left);
		bool hurries = *hurried || !is_routed;
		if (stalled > FLUSH_STALL_MAX ||
		    (hurries && (stalled > HURRIED_STALL_MAX || steps > HURRIED_STEPS_MAX)))
			break;
		_Atomic uint32_t never_woken = 0;
		host_futex_wait(&never_woken, 0, deadline_after(FLUSH_STEP), false);
	}
	return left;
}
