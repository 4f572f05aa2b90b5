#include "net/summary.h"

#include <arpa/inet.h>
#include <linux/rtnetlink.h>
#include <net/if_arp.h>
#include <net/route.h>

#include "net/inet/datagram.h"
#include "net/link/frame.h"
#include "net/packet/packet.h"
#include "net/snmp.h"
#include "net/tcp/tcp.h"
#include "net/unix/unix.h"

enum { GROUPS_SHOWN_MAX = 256 }; // of one interface
#define TICK (10 * MILLISECOND)

struct socket_summary inet_summary(struct inet_socket *inet)
{
	if (inet->socket.type != SOCK_STREAM)
		return (struct socket_summary){ inet->connected ? TCP_ESTABLISHED : TCP_CLOSED,
						datagram_of(&inet->socket)->queued_cost, 0 };
	const struct tcp_socket *tcp = tcp_of(&inet->socket);
	if (tcp->state == TCP_LISTEN)
		return (struct socket_summary){ TCP_LISTEN, (size_t)tcp->ready_count,
						(size_t)tcp->backlog };
	struct socket_summary summary = { tcp->state, tcp->rx.queue.len,
					  tcp->tx.unsent.len + tcp->tx.next - tcp->tx.unacked };
	const struct net_timer *timer = &tcp->retransmit_timer;
	if (net_timer_is_set(timer))
		summary.timer = tcp->state == TCP_TIME_WAIT	 ? TIMER_TIME_WAIT
				: tcp->tx.alarm == ALARM_PERSIST ? TIMER_PROBE
								 : TIMER_RETRANSMIT;
	else if (net_timer_is_set(timer = &tcp->idle_timer))
		summary.timer = TIMER_KEEPALIVE;
	summary.timer_left = summary.timer ? MAX(timer->deadline - tcp_now(tcp), 0) : 0;
	return summary;
}

struct socket_summary unix_summary(const struct unix_socket *u)
{
	if (u->socket.listening)
		return (struct socket_summary){ TCP_LISTEN, (size_t)u->pending_count,
						(size_t)u->backlog };
	return (struct socket_summary){ u->connected ? TCP_ESTABLISHED : TCP_CLOSED,
					u->unread_bytes, u->sent_bytes };
}

bool inet_is_listed(const struct inet_socket *inet, int family, int protocol)
{
	const struct socket *socket = &inet->socket;
	if ((inet->stands_in && !inet_is_host_listener(inet)) || socket->family != family)
		return false;
	if (socket->type == SOCK_RAW)
		return protocol == IPPROTO_RAW;
	if (socket->protocol != protocol)
		return false;
	return protocol == IPPROTO_TCP
		       ? container_of(inet, struct tcp_socket, inet)->state != TCP_CLOSED
		       : inet->port != NULL;
}

static void show_endpoint(struct text *out, int family, struct endpoint endpoint)
{
	for (int i = family == AF_INET ? 3 : 0; i < 4; i++)
		text_printf(out, "%08X", endpoint.address.words[i]);
	text_printf(out, ":%04X ", endpoint.port);
}

// Some tables have lines of one width, and readers seek by it.
static void end_line(struct text *out, size_t start, size_t width)
{
	text_printf(out, "%*s\n", (int)(width - MIN(width, out->len - start)), "");
}

static void show_congestion(const struct tcp_socket *tcp, struct text *out)
{
	if (tcp->state == TCP_LISTEN)
		text_printf(out, " %ld 0 0 %d 0", TCP_RTO_INITIAL / TICK, TCP_INITIAL_WINDOW);
	else if (tcp->state != TCP_TIME_WAIT)
		text_printf(out, " %ld %ld %u %u %d", tcp_rto(tcp) / TICK,
			    tcp->counters.bytes_received ? TCP_ACK_DELAY / TICK : 0,
			    tcp->rx.quick_acks << 1 | tcp->rx.interactive, tcp->cubic.window,
			    tcp->cubic.threshold < INT32_MAX ? (int)tcp->cubic.threshold : -1);
}

static void show_inet(struct net_ns *ns, int family, int protocol, const struct cred *reader,
		      struct text *out)
{
	bool v4 = family == AF_INET, is_tcp = protocol == IPPROTO_TCP;
	size_t width = !v4 || protocol == IPPROTO_RAW ? 0 : is_tcp ? 149 : 127, start = out->len;
	int digits = is_tcp || (v4 && protocol == IPPROTO_RAW) ? 4 : 5, line = 0;
	text_printf(out, "%*s  %s", v4 && protocol == IPPROTO_UDP ? 5 : 4, "sl",
		    v4 ? "local_address rem_address   "
		       : "local_address                         remote_address                     "
			 "   ");
	text_printf(out, "st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode%s",
		    is_tcp ? "" : " ref pointer drops");
	end_line(out, start, width);
	LIST_FOR_EACH(inet, &ns->sockets, struct inet_socket, all_node) {
		if (!inet_is_listed(inet, family, protocol))
			continue;
		struct socket_summary summary = inet_summary(inet);
		const struct tcp_socket *tcp = is_tcp ? tcp_of(&inet->socket) : NULL;
		start = out->len;
		text_printf(out, "%*d: ", digits, line++);
		show_endpoint(out, family, inet->local);
		show_endpoint(out, family, inet->remote);
		text_printf(out, "%02X %08zX:%08zX %02X:%08lX %08X %5u %8u %lu %d %016d",
			    summary.state, inet->socket.listening ? 0 : summary.unsent,
			    summary.unread, summary.timer, summary.timer_left / TICK,
			    tcp && summary.timer == TIMER_RETRANSMIT ? tcp->tx.backoff : 0,
			    cred_show_uid(reader, inet->socket.owner), tcp ? tcp->tx.probes : 0,
			    inet->socket.inode, tcp ? 1 : 2, 0);
		if (tcp)
			show_congestion(tcp, out);
		else
			text_printf(out, " %lu", datagram_of(&inet->socket)->dropped);
		end_line(out, start, width);
	}
}

static void show_unix(const struct net_ns *ns, struct text *out)
{
	enum { ACCEPTS_CONNECTIONS = 1 << 16, UNCONNECTED = 1, CONNECTED = 3 };
	text_printf(out, "Num       RefCount Protocol Flags    Type St Inode Path\n");
	GUARD(&unix_lock);
	LIST_FOR_EACH(u, unix_sockets_locked(), struct unix_socket, all_node) {
		if (u->socket.ns != ns)
			continue;
		text_printf(out, "%016d: %08lX 00000000 %08X %04X %02X %5lu%s", 0, u->users + 1,
			    u->socket.listening ? ACCEPTS_CONNECTIONS : 0, u->socket.type,
			    u->connected ? CONNECTED : UNCONNECTED, u->socket.inode,
			    u->name.len ? " " : "");
		size_t end = u->name.len - (u->name.len && u->name.un.sun_path[0]);
		for (size_t i = sizeof u->name.family; i < end; i++)
			text_append(out, u->name.bytes[i] ? &u->name.bytes[i] : (const void *)"@",
				    1);
		text_printf(out, "\n");
	}
}

static void show_devices(const struct net_ns *ns, struct text *out)
{
	text_printf(out,
		    "Inter-|   Receive                                                |  Transmit\n"
		    " face |bytes    packets errs drop fifo frame compressed multicast|"
		    "bytes    packets errs drop fifo colls carrier compressed\n");
	LIST_FOR_EACH(interface, &ns->interfaces, struct interface, node) {
		const struct link_counters *in = &interface->received, *sent = &interface->sent;
		text_printf(out,
			    "%6s: %7lu %7lu    0 %4lu    0     0          0         0 "
			    "%8lu %7lu    0 %4lu    0     0       0          0\n",
			    interface->name, in->bytes, in->packets, in->dropped, sent->bytes,
			    sent->packets, sent->dropped);
	}
}

static void show_ipv6(struct text *out, struct ip_address address)
{
	for (size_t i = 0; i < sizeof address.bytes; i++)
		text_printf(out, "%02x", address.bytes[i]);
}

static void show_ipv6_addresses(const struct net_ns *ns, struct text *out)
{
	enum { SCOPE_HOST = 0x10, SCOPE_LINK = 0x20 };
	LIST_FOR_EACH(entry, &ns->addresses, struct interface_address, node) {
		if (ip_is_v4(entry->address))
			continue;
		show_ipv6(out, entry->address);
		text_printf(out, " %02x %02x %02x %02x %8s\n", entry->interface->index,
			    entry->prefix,
			    SCOPE_HOST * ip_is_loopback(entry->address) |
				    SCOPE_LINK * ip_needs_scope(entry->address),
			    address_flags(entry) & UINT8_MAX, entry->interface->name);
	}
}

static void show_routes(const struct net_ns *ns, bool v4, struct text *out)
{
	enum { WIDTH = 127 };
	if (v4)
		text_printf(out, "%-*s\n", WIDTH,
			    "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\t"
			    "MTU\tWindow\tIRTT");
	for (int pass = 0; pass < 2; pass++) // as on Linux, IPv4's default routes come first
		LIST_FOR_EACH(route, &ns->routes, struct route, node) {
			unsigned flags = RTF_UP | (ip_is_any(route->gateway) ? 0 : RTF_GATEWAY);
			if (ip_is_v4(route->destination) != v4 || (v4 && route->table) ||
			    pass != (route->prefix || !v4))
				continue;
			if (v4) {
				if (route->refusal == RTN_UNREACHABLE ||
				    route->refusal == RTN_PROHIBIT)
					flags |= RTF_REJECT;
				if (route->prefix == 32)
					flags |= RTF_HOST;
				size_t start = out->len;
				text_printf(out, "%s\t%08X\t%08X\t%04X\t0\t0\t%u\t%08X\t0\t0\t0",
					    route->refusal ? "*" : route->interface->name,
					    route->destination.words[3], route->gateway.words[3],
					    flags, route->metric, ipv4_mask(route->prefix));
				end_line(out, start, WIDTH);
				continue;
			}
			if (route->refusal)
				flags = RTF_NONEXTHOP | RTF_REJECT;
			show_ipv6(out, route->destination);
			text_printf(out, " %02x %032d 00 ", route->prefix, 0);
			show_ipv6(out, route->gateway);
			text_printf(out, " %08x 00000001 00000000 %08x %8s\n", route->metric, flags,
				    route->interface->name);
		}
}

// Linux has a route to each of its own IPv6 addresses.
static void show_local_routes(const struct net_ns *ns, struct text *out)
{
	LIST_FOR_EACH(entry, &ns->addresses, struct interface_address, node) {
		if (ip_is_v4(entry->address))
			continue;
		show_ipv6(out, entry->address);
		text_printf(out, " 80 %032d 00 %032d 00000000 00000002 00000000 %08x %8s\n", 0, 0,
			    RTF_LOCAL | RTF_NONEXTHOP | RTF_UP, entry->interface->name);
	}
}

static void show_arp(const struct net_ns *ns, struct text *out)
{
	text_printf(
		out,
		"IP address       HW type     Flags       HW address            Mask     Device\n");
	LIST_FOR_EACH(neighbour, &ns->neighbours, struct neighbour, all_node) {
		if (!ip_is_v4(neighbour->address))
			continue;
		char address[INET_ADDRSTRLEN];
		inet_ntop(AF_INET, ip_bytes(&neighbour->address), address, sizeof address);
		const uint8_t *mac = neighbour->mac;
		text_printf(
			out, "%-16s 0x%-10x0x%-10x%02x:%02x:%02x:%02x:%02x:%02x     *        %s\n",
			address, ARPHRD_ETHER,
			(neighbour->known ? ATF_COM : 0) | (neighbour->is_permanent ? ATF_PERM : 0),
			mac[0], mac[1], mac[2], mac[3], mac[4], mac[5],
			neighbour->ethernet->interface.name);
	}
}

static void show_group(const struct interface *interface, struct ip_address group, size_t users,
		       struct text *out)
{
	if (ip_is_v4(group)) {
		text_printf(out, "\t\t\t\t%08X %5zu 0:00000000\t\t0\n", group.words[3], users);
		return;
	}
	text_printf(out, "%-4d %-15s ", interface->index, interface->name);
	show_ipv6(out, group);
	text_printf(out, " %5zu 00000004 0\n", users);
}

// Gives how many there are. With no `out`, that is all it does.
static size_t show_groups_of(const struct interface *interface, bool v4, struct text *out)
{
	struct ip_address last = IPV6_ANY;
	for (size_t count = 1;; count++) { // in order, so that each comes once
		struct ip_address next = IPV6_ANY;
		LIST_FOR_EACH(member, &interface->ns->members, struct datagram_socket, member_node)
			for (size_t i = 0; i < member->inet.membership_count; i++) {
				const struct membership *it = &member->inet.memberships[i];
				if (it->device == interface->index && ip_is_v4(it->group) == v4 &&
				    memcmp(&it->group, &last, sizeof last) > 0 &&
				    (ip_is_any(next) || memcmp(&it->group, &next, sizeof next) < 0))
					next = it->group;
			}
		if (ip_is_any(next) || count > GROUPS_SHOWN_MAX)
			return count;
		if (out)
			show_group(interface, next,
				   inet_count_members(interface->ns, next, interface->index), out);
		last = next;
	}
}

static void show_groups(const struct net_ns *ns, bool v4, struct text *out)
{
	if (v4)
		text_printf(out,
			    "Idx\tDevice    : Count Querier\tGroup    Users Timer\tReporter\n");
	LIST_FOR_EACH(interface, &ns->interfaces, struct interface, node) {
		if (v4 && !(interface->flags & IFF_UP))
			continue;
		if (v4)
			text_printf(out, "%d\t%-10s: %5zu      V3\n", interface->index,
				    interface->name, show_groups_of(interface, true, NULL));
		show_groups_of(interface, v4, out);
		show_group(interface,
			   v4 ? ip_from_v4(htobe32(INADDR_ALLHOSTS_GROUP)) : IPV6_ALL_NODES, 1,
			   out);
	}
}

// Only its leaves, which scripts read for this host's addresses.
static void show_local_leaves(const struct net_ns *ns, struct text *out)
{
	for (int table = 0; table < 2; table++) {
		text_printf(out, "%s:\n  +-- 0.0.0.0/0 3 0 0\n", table ? "Local" : "Main");
		LIST_FOR_EACH(entry, &ns->addresses, struct interface_address, node) {
			char address[INET_ADDRSTRLEN];
			if (ip_is_v4(entry->address))
				text_printf(out, "     |-- %s\n        /32 host LOCAL\n",
					    inet_ntop(AF_INET, ip_bytes(&entry->address), address,
						      sizeof address));
		}
	}
}

struct census {
	size_t sockets, tcp, established, orphaned;
	size_t tcp_in_use, udp_in_use, raw_in_use; // of one family
	size_t tcp_bytes, udp_bytes;
};

static struct census take_census(struct net_ns *ns, int family)
{
	struct census census = { 0 };
	LIST_FOR_EACH(inet, &ns->sockets, struct inet_socket, all_node) {
		if (inet->stands_in || inet->lingers)
			continue;
		census.sockets += inet->socket.inode != 0;
		census.tcp_in_use += inet_is_listed(inet, family, IPPROTO_TCP);
		census.udp_in_use += inet_is_listed(inet, family, IPPROTO_UDP);
		census.raw_in_use += inet_is_listed(inet, family, IPPROTO_RAW);
		struct socket_summary queued = inet_summary(inet);
		census.udp_bytes += inet->socket.type == SOCK_DGRAM ? queued.unread : 0;
		if (inet->socket.type != SOCK_STREAM)
			continue;
		const struct tcp_socket *tcp = tcp_of(&inet->socket);
		census.tcp_bytes += tcp->state == TCP_LISTEN ? 0 : queued.unread + queued.unsent;
		census.tcp++;
		census.established += tcp->state == TCP_ESTABLISHED || tcp->state == TCP_CLOSE_WAIT;
		census.orphaned += !tcp->owned && !tcp->listener;
	}
	GUARD(&unix_lock);
	LIST_FOR_EACH(u, unix_sockets_locked(), struct unix_socket, all_node)
		census.sockets += u->socket.ns == ns;
	return census;
}

static void show_census(struct net_ns *ns, enum net_table table, struct text *out)
{
	bool v4 = table != NET_TABLE_SOCKSTAT6;
	struct census c = take_census(ns, v4 ? AF_INET : AF_INET6);
	if (table == NET_TABLE_SNMP) {
		snmp_show_locked(ns, c.established, out);
		return;
	}
	if (v4)
		text_printf(
			out,
			"sockets: used %zu\nTCP: inuse %zu orphan %zu tw %zu alloc %zu mem %zu\n"
			"UDP: inuse %zu mem %zu\nRAW: inuse %zu\n",
			c.sockets, c.tcp_in_use, c.orphaned, ns->time_wait_count, c.tcp,
			(c.tcp_bytes + ABI_PAGE - 1) / ABI_PAGE, c.udp_in_use,
			(c.udp_bytes + ABI_PAGE - 1) / ABI_PAGE, c.raw_in_use);
	else
		text_printf(out, "TCP6: inuse %zu\nUDP6: inuse %zu\nRAW6: inuse %zu\n",
			    c.tcp_in_use, c.udp_in_use, c.raw_in_use);
	size_t bytes = 0, reassemblies = ip_count_reassemblies(ns, v4, &bytes);
	text_printf(out, "FRAG%s: inuse %zu memory %zu\n", v4 ? "" : "6", reassemblies, bytes);
}

void net_table_show(struct net_ns *ns, enum net_table table, const struct cred *reader,
		    struct text *out)
{
	static const struct socket_kind kinds[] = {
		[NET_TABLE_TCP] = { AF_INET, .protocol = IPPROTO_TCP },
		[NET_TABLE_TCP6] = { AF_INET6, .protocol = IPPROTO_TCP },
		[NET_TABLE_UDP] = { AF_INET, .protocol = IPPROTO_UDP },
		[NET_TABLE_UDP6] = { AF_INET6, .protocol = IPPROTO_UDP },
		[NET_TABLE_RAW] = { AF_INET, .protocol = IPPROTO_RAW },
		[NET_TABLE_RAW6] = { AF_INET6, .protocol = IPPROTO_RAW },
		[NET_TABLE_ICMP] = { AF_INET, .protocol = IPPROTO_ICMP },
		[NET_TABLE_ICMP6] = { AF_INET6, .protocol = IPPROTO_ICMPV6 },
	};
	GUARD(&net_mutex);
	if (table == NET_TABLE_ARP)
		show_arp(ns, out);
	else if (table == NET_TABLE_SNMP || table == NET_TABLE_SOCKSTAT ||
		 table == NET_TABLE_SOCKSTAT6)
		show_census(ns, table, out);
	else if (table == NET_TABLE_FIB_TRIE)
		show_local_leaves(ns, out);
	else if (table == NET_TABLE_IGMP || table == NET_TABLE_IGMP6)
		show_groups(ns, table == NET_TABLE_IGMP, out);
	else if (table == NET_TABLE_NETSTAT)
		snmp_show_netstat_locked(ns, out);
	else if (table == NET_TABLE_SNMP6)
		snmp_show_ipv6_locked(ns, out);
	else if (table == NET_TABLE_PACKET)
		packet_sockets_show(ns, reader, out);
	else if (table == NET_TABLE_DEV)
		show_devices(ns, out);
	else if (table == NET_TABLE_IF_INET6)
		show_ipv6_addresses(ns, out);
	else if (table == NET_TABLE_ROUTE || table == NET_TABLE_IPV6_ROUTE)
		show_routes(ns, table == NET_TABLE_ROUTE, out);
	else if (table == NET_TABLE_UNIX)
		show_unix(ns, out);
	else
		show_inet(ns, kinds[table].family, kinds[table].protocol, reader, out);
	if (table == NET_TABLE_IPV6_ROUTE)
		show_local_routes(ns, out);
}
