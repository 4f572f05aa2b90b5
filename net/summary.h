// What ss, netstat and their kind are told, through sock_diag and /proc/net.
#pragma once

#include "base/text.h"
#include "net/core/stack.h"

struct inet_socket;
struct unix_socket;

struct socket_summary {
	int state; // one of TCP's, whatever the protocol
	size_t unread, unsent;
	enum { TIMER_NONE, TIMER_RETRANSMIT, TIMER_KEEPALIVE, TIMER_TIME_WAIT, TIMER_PROBE } timer;
	int64_t timer_left;
};

// The socket's lock is held.
struct socket_summary inet_summary(struct inet_socket *inet);
struct socket_summary unix_summary(const struct unix_socket *u);

enum net_table {
	NET_TABLE_ARP,
	NET_TABLE_FIB_TRIE,
	NET_TABLE_IGMP,
	NET_TABLE_IGMP6,
	NET_TABLE_NETSTAT,
	NET_TABLE_PACKET,
	NET_TABLE_SNMP,
	NET_TABLE_SNMP6,
	NET_TABLE_SOCKSTAT,
	NET_TABLE_SOCKSTAT6,
	NET_TABLE_DEV,
	NET_TABLE_IF_INET6,
	NET_TABLE_ROUTE,
	NET_TABLE_IPV6_ROUTE,
	NET_TABLE_UNIX,
	NET_TABLE_TCP,
	NET_TABLE_TCP6,
	NET_TABLE_UDP,
	NET_TABLE_UDP6,
	NET_TABLE_RAW,
	NET_TABLE_RAW6,
	NET_TABLE_ICMP,
	NET_TABLE_ICMP6,
};
// The text of that file in /proc/net.
void net_table_show(struct net_ns *ns, enum net_table table, const struct cred *reader,
		    struct text *out);

// Whether the socket belongs in the list for this family and protocol. IPPROTO_RAW is every raw
// one.
bool inet_is_listed(const struct inet_socket *inet, int family, int protocol);
