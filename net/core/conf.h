// The settings that each interface has, under /proc/sys/net/ipv4/conf and its IPv6 twin. Those
// about redirects, source routes, router advertisements and duplicate addresses are only kept,
// since the stack takes no part in any of these.
#pragma once

// The version, the name, the first value and the greatest. Snapshots store them by name.
#define IPV4_CONFS(X)                   \
	X(4, accept_local, 0, 1)        \
	X(4, accept_redirects, 1, 1)    \
	X(4, accept_source_route, 0, 1) \
	X(4, arp_accept, 0, 2)          \
	X(4, arp_announce, 0, 2)        \
	X(4, arp_ignore, 0, 8)          \
	X(4, arp_notify, 0, 1)          \
	X(4, forwarding, 0, 1)          \
	X(4, log_martians, 0, 1)        \
	X(4, promote_secondaries, 0, 1) \
	X(4, proxy_arp, 0, 1)           \
	X(4, route_localnet, 0, 1)      \
	X(4, rp_filter, 0, 2)           \
	X(4, secure_redirects, 1, 1)    \
	X(4, send_redirects, 1, 1)      \
	X(4, src_valid_mark, 0, 1)
#define IPV6_CONFS(X)                   \
	X(6, accept_dad, 1, 2)          \
	X(6, accept_ra, 1, 2)           \
	X(6, accept_redirects, 1, 1)    \
	X(6, accept_source_route, 0, 1) \
	X(6, addr_gen_mode, 0, 1)       \
	X(6, autoconf, 1, 1)            \
	X(6, dad_transmits, 1, 255)     \
	X(6, disable_ipv6, 0, 1)        \
	X(6, enhanced_dad, 1, 1)        \
	X(6, forwarding, 0, 2)          \
	X(6, keep_addr_on_down, 0, 1)   \
	X(6, ndisc_notify, 0, 1)        \
	X(6, use_tempaddr, 0, 2)

#define CONF_ID(version, name, first, most) CONF##version##_##name,
enum conf { IPV4_CONFS(CONF_ID) IPV6_CONFS(CONF_ID) CONFS };

// In place of an interface's index, as in Linux's netconf messages.
enum { CONF_OF_ALL = -1, CONF_OF_NEW = -2 };
