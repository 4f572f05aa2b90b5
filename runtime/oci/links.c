// The host's announcements only prompt a new listing, since it does not announce every change. The
// Sentry is told how that differs from the last, so what the guest has changed itself stays.
#include "runtime/oci/links.h"

#include <linux/fib_rules.h>
#include <linux/if_packet.h>
#include <linux/netfilter/nfnetlink.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

// After libc's, whose definitions it then leaves alone.
#include <linux/xfrm.h>

#include "base/list.h"
#include "base/log.h"
#include "net/netfilter/attribute.h"
#include "net/netfilter/host.h"
#include "runtime/oci/netlink.h"
#include "runtime/oci/rules.h"
#include "runtime/oci/traffic_control.h"

enum { SOCKET_BUFFER = 8 << 20, CHECK_SECONDS = 1 };

struct link {
	struct list_node node;
	struct link_spec spec;
	uint16_t type;
	bool is_taken;	      // the Sentry has it
	struct text settings; // as netlink messages: its addresses, routes, neighbours and rules
	struct text nftables; // the loopback has those of the namespace
};

static struct list known_links;
// What prompts a listing. The stand-in polls an epoll that holds them all.
static hostfd route_changes, nftables_changes, ipsec_changes, check_timer;
static struct rules_finding found; // by the last listing
static size_t route_count;	   // likewise

static struct cursor cursor_of_text(const struct text *text)
{
	return cursor_of(text->data, text->len);
}

static void links_free(struct list *links)
{
	LIST_FOR_EACH(link, links, struct link, node) {
		text_free(&link->settings);
		text_free(&link->nftables);
		mem_free(link);
	}
}

static struct link *link_by_index(const struct list *links, uint32_t index)
{
	LIST_FOR_EACH(link, links, struct link, node)
		if ((uint32_t)link->spec.index == index)
			return link;
	return NULL;
}

static void copy_attribute(struct cursor attributes, uint16_t type, void *out, size_t size)
{
	struct cursor value;
	if (netlink_find(attributes, type, &value) == 0)
		netlink_take_fixed(&value, out, size);
}

static long note_link(void *links, struct cursor body)
{
	struct ifinfomsg info;
	TRY(cur_bytes(&body, &info, sizeof info));
	bool is_loopback = info.ifi_index == LOOPBACK_INDEX;
	if (!is_loopback && !(info.ifi_flags & IFF_UP))
		return 0;
	struct link *link = NEW(&kernel_account, struct link);
	if (!link)
		return -ENOMEM;
	link->type = info.ifi_type;
	link->settings.account = &kernel_account;
	link->spec.index = info.ifi_index;
	if (is_loopback) { // only for its routes and the rules, which must hold before any other
			   // link works
		strcpy(link->spec.name, "lo");
		list_prepend(links, &link->node);
		return 0;
	}
	link->spec.mtu = netlink_u32_or(body, IFLA_MTU, 0);
	copy_attribute(body, IFLA_IFNAME, link->spec.name, sizeof link->spec.name - 1);
	copy_attribute(body, IFLA_ADDRESS, link->spec.mac, sizeof link->spec.mac);
	list_append(links, &link->node);
	return 0;
}

// Keeps only what the Sentry reads, and none of the flags and times that change by themselves.
static long note_setting(struct link *link, uint16_t type, struct cursor fixed,
			 struct cursor attributes, const uint16_t *kept)
{
	if (!link || (fixed.at[0] != AF_INET && fixed.at[0] != AF_INET6))
		return 0;
	struct netlink_answer setting;
	answer_begin(&setting, fixed.at, fixed.left);
	for (struct cursor value; *kept; kept++)
		if (netlink_find(attributes, *kept, &value) == 0)
			answer_add(&setting, *kept, value.at, value.left);
	netlink_append(&link->settings, type, cursor_of(setting.buffer, setting.out.len));
	return link->settings.failed ? -ENOMEM : 0;
}

static long note_address(void *links, struct cursor body)
{
	static const uint16_t kept[] = { IFA_ADDRESS, IFA_LOCAL, 0 };
	struct ifaddrmsg info;
	TRY(cur_bytes(&body, &info, sizeof info));
	if ((info.ifa_flags & IFA_F_DADFAILED) || info.ifa_index == LOOPBACK_INDEX)
		return 0;
	info.ifa_flags = 0;
	return note_setting(link_by_index(links, info.ifa_index), RTM_NEWADDR,
			    cursor_of(&info, sizeof info), body, kept);
}

// Of routes with one destination and metric the host uses the first, and lists them together. The
// Sentry is told of them link by link, so it must not have both one that refuses and another.
static bool is_overruled(const struct rtmsg *info, struct cursor attributes)
{
	static struct route_key {
		uint32_t family, prefix, metric, table;
		uint8_t destination[sizeof(struct in6_addr)];
	} first;
	static bool first_refuses;
	struct route_key key = { info->rtm_family, info->rtm_dst_len,
				 netlink_u32_or(attributes, RTA_PRIORITY, 0),
				 netlink_u32_or(attributes, RTA_TABLE, 0) };
	copy_attribute(attributes, RTA_DST, key.destination, sizeof key.destination);
	bool refuses = route_type_refuses(info->rtm_type);
	if (route_count && memcmp(&key, &first, sizeof key) == 0)
		return refuses || first_refuses;
	first = key;
	first_refuses = refuses;
	return false;
}

// The Sentry's routes have one next hop, so of several it gets the first that is alive. Adds that
// to a copy of the route's attributes.
static long choose_next_hop(struct cursor attributes, struct cursor hops, struct text *out)
{
	struct rtnexthop hop;
	struct cursor own;
	do {
		TRY(cur_bytes(&hops, &hop, sizeof hop));
		TRY(cur_split(&hops, hop.rtnh_len - sizeof hop, &own));
	} while (hops.left && (hop.rtnh_flags & (RTNH_F_DEAD | RTNH_F_LINKDOWN)));
	const struct rtattr interface = { RTA_LENGTH(sizeof hop.rtnh_ifindex), RTA_OIF };
	text_append(out, &interface, sizeof interface);
	text_append(out, &hop.rtnh_ifindex, sizeof hop.rtnh_ifindex);
	text_append(out, own.at, own.left);
	text_append(out, attributes.at, attributes.left);
	return out->failed ? -ENOMEM : 0;
}

static long note_route(void *links, struct cursor body)
{
	static const uint16_t kept[] = { RTA_DST,      RTA_GATEWAY, RTA_VIA,   RTA_PREFSRC,
					 RTA_PRIORITY, RTA_OIF,	    RTA_TABLE, 0 };
	struct rtmsg info;
	TRY(cur_bytes(&body, &info, sizeof info));
	TEXT(with_one_hop, &kernel_account);
	struct cursor hops;
	if (netlink_find(body, RTA_MULTIPATH, &hops) == 0) {
		TRY(choose_next_hop(body, hops, &with_one_hop));
		body = cursor_of_text(&with_one_hop);
	}
	bool refuses = route_type_refuses(info.rtm_type);
	uint32_t index = refuses ? LOOPBACK_INDEX : netlink_u32_or(body, RTA_OIF, 0);
	if (!rules_use_table(&found, info.rtm_table) ||
	    (info.rtm_type != RTN_UNICAST && !refuses) || (info.rtm_flags & RTM_F_CLONED) ||
	    (!refuses && index == LOOPBACK_INDEX && info.rtm_protocol == RTPROT_KERNEL) ||
	    is_overruled(&info, body))
		return 0;
	info.rtm_flags = 0;
	static const uint16_t kept_of_refusal[] = { RTA_DST, RTA_PRIORITY, RTA_TABLE, 0 };
	route_count++;
	return note_setting(link_by_index(links, index), RTM_NEWROUTE,
			    cursor_of(&info, sizeof info), body, refuses ? kept_of_refusal : kept);
}

static long note_neighbour(void *links, struct cursor body)
{
	static const uint16_t kept[] = { NDA_DST, NDA_LLADDR, 0 };
	struct ndmsg info;
	TRY(cur_bytes(&body, &info, sizeof info));
	struct link *link = link_by_index(links, (uint32_t)info.ndm_ifindex);
	if (!(info.ndm_state & NUD_PERMANENT) || !link || link->type != ARPHRD_ETHER)
		return 0;
	info = (struct ndmsg){ info.ndm_family, .ndm_ifindex = info.ndm_ifindex };
	return note_setting(link, RTM_NEWNEIGH, cursor_of(&info, sizeof info), body, kept);
}

static long note_rule(void *links, struct cursor body)
{
	static const uint16_t kept[] = { FRA_SRC, FRA_DST, FRA_PRIORITY, FRA_TABLE, 0 };
	struct fib_rule_hdr info;
	TRY(cur_bytes(&body, &info, sizeof info));
	if (info.action != FR_ACT_TO_TBL || !rules_use_table(&found, info.table))
		return 0;
	return note_setting(link_by_index(links, LOOPBACK_INDEX), RTM_NEWRULE,
			    cursor_of(&info, sizeof info), body, kept);
}

static long read_links(struct list *links)
{
	route_count = 0;
	TRY(host_netlink_dump(NETLINK_ROUTE, RTM_GETLINK, note_link, links));
	TRY(host_netlink_dump(NETLINK_ROUTE, RTM_GETADDR, note_address, links));
	TRY(host_netlink_dump(NETLINK_ROUTE, RTM_GETROUTE, note_route, links));
	if (found.has_more_tables)
		TRY(host_netlink_dump(NETLINK_ROUTE, RTM_GETRULE, note_rule, links));
	return host_netlink_dump(NETLINK_ROUTE, RTM_GETNEIGH, note_neighbour, links);
}

// Finds no link while the namespace has a rule or a route that the guest would get past.
static long list_links(struct list *links)
{
	TEXT(nftables, &kernel_account);
	rules_find(&found, &nftables);
	if (*found.name)
		return 0;
	TRY(read_links(links));
	struct link *loopback = link_by_index(links, LOOPBACK_INDEX);
	if (loopback)
		SWAP(loopback->nftables, nftables);
	if (route_count > ROUTES_MAX) {
		snprintf(found.name, sizeof found.name, "more than %d routes", ROUTES_MAX);
		links_free(links);
		*links = (struct list){ 0 };
	}
	return 0;
}

static bool has_setting(const struct link *link, struct cursor wanted)
{
	struct nlmsghdr header;
	struct cursor rest = link ? cursor_of_text(&link->settings) : cursor_of(NULL, 0), body;
	while (netlink_next(&rest, &header, &body))
		if (cursor_equal(body, wanted))
			return true;
	return false;
}

// Adds or removes each setting of `link` that `other`, which may be NULL, lacks.
static void list_changes(const struct link *link, const struct link *other, bool removes,
			 struct text *out)
{
	struct nlmsghdr header;
	struct cursor rest = cursor_of_text(&link->settings), body;
	while (netlink_next(&rest, &header, &body)) {
		uint16_t removal =
			header.nlmsg_type + (RTM_DELADDR - RTM_NEWADDR); // as for each kind
		if (!has_setting(other, body))
			netlink_append(out, removes ? removal : header.nlmsg_type, body);
	}
}

static long set_option(hostfd socket, int level, int name, int value)
{
	return HOST(setsockopt(socket.raw, level, name, &value, sizeof value));
}

static long open_packet_socket(const struct link *link, hostfd *out)
{
	if (link->type != ARPHRD_ETHER)
		return -EPROTONOSUPPORT;
	out->raw = (int)TRY(HOST(socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
	TRY(set_option(*out, SOL_PACKET, PACKET_VNET_HDR, 1));
	TRY(set_option(*out, SOL_PACKET, PACKET_IGNORE_OUTGOING, 1));
	// Only the host's root may pass net.core.rmem_max.
	if (set_option(*out, SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BUFFER) < 0)
		TRY(set_option(*out, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER));
	if (set_option(*out, SOL_SOCKET, SO_SNDBUFFORCE, SOCKET_BUFFER) < 0)
		TRY(set_option(*out, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER));
	struct sockaddr_ll where = { AF_PACKET, htobe16(ETH_P_ALL), link->spec.index };
	return HOST(bind(out->raw, (struct sockaddr *)&where, sizeof where));
}

// `old` is what the last listing found of it, or NULL.
static long pass_on(struct sandbox *sandbox, struct link *link, const struct link *old)
{
	if (old && !old->is_taken)
		return 0;
	OWNED_FD packets = HOSTFD_NONE;
	TEXT(changes, &kernel_account);
	if (old)
		list_changes(old, link, true, &changes);
	else if (link->spec.index != LOOPBACK_INDEX)
		TRY(open_packet_socket(link, &packets));
	link->is_taken = true;
	list_changes(link, old, false, &changes);
	struct cursor nftables = cursor_of_text(&link->nftables);
	if (!cursor_equal(nftables, old ? cursor_of_text(&old->nftables) : cursor_of(NULL, 0)))
		netlink_append(&changes, HOST_NFTABLES, nftables);
	if (changes.failed)
		return -ENOMEM;
	struct link_spec spec = link->spec;
	spec.changes = changes.data;
	spec.changes_len = changes.len;
	return packets.raw < 0 && !changes.len ? 0 : sandbox_change_link(sandbox, &spec, packets);
}

// One whose name, hardware address or MTU has changed counts as another.
static const struct link *find_same(const struct list *links, const struct link *like)
{
	const struct link *link = link_by_index(links, (uint32_t)like->spec.index);
	return link && link->spec.mtu == like->spec.mtu &&
			       strcmp(link->spec.name, like->spec.name) == 0 &&
			       memcmp(link->spec.mac, like->spec.mac, ETH_ALEN) == 0
		       ? link
		       : NULL;
}

static long catch_up(struct stand_in *stand_in)
{
	CLEANUP(links_free) struct list links = { 0 };
	TRY(log_failure(list_links(&links), "cannot read the container's network"));
	long failure = 0;
	LIST_FOR_EACH(old, &known_links, struct link, node) {
		old->spec.is_gone = old->is_taken && old->spec.index != LOOPBACK_INDEX &&
				    !find_same(&links, old);
		if (old->spec.is_gone)
			log_failure(
				sandbox_change_link(&stand_in->sandbox, &old->spec, HOSTFD_NONE),
				"cannot remove the interface %s", old->spec.name);
	}
	LIST_FOR_EACH(link, &links, struct link, node) {
		long result = pass_on(&stand_in->sandbox, link, find_same(&known_links, link));
		if (log_failure(result, "cannot take over the interface %s", link->spec.name) < 0)
			failure = result;
	}
	struct link *loopback = link_by_index(&known_links, LOOPBACK_INDEX);
	if (loopback && list_is_empty(&links)) { // the Sentry still has its routes
		list_remove(&known_links, &loopback->node);
		list_append(&links, &loopback->node);
	}
	SWAP(links, known_links);
	return failure;
}

// Gives whether anything was announced, or may have been.
static bool drain(hostfd socket)
{
	bool any = false;
	while (recv(socket.raw, NULL, 0, MSG_DONTWAIT) >= 0 || errno == ENOBUFS)
		any = true;
	return any;
}

static void take_changes(struct stand_in *stand_in)
{
	bool was_cut_off = *found.name, is_due = was_cut_off;
	is_due |= drain(route_changes);
	is_due |= drain(nftables_changes);
	is_due |= drain(ipsec_changes);
	uint64_t ticks;
	if (read(check_timer.raw, &ticks, sizeof ticks) > 0) {
		is_due |= rules_have_legacy();
		LIST_FOR_EACH(link, &known_links, struct link, node)
			is_due |= traffic_control_has_program(link->spec.index);
	}
	if (!is_due)
		return;
	IGNORE(catch_up(stand_in));
	if (*found.name && !was_cut_off)
		log_error("the network namespace now has %s, which picket cannot honour: the "
			  "container has no interfaces until that is removed",
			  found.name);
}

static long watch(hostfd epoll, hostfd source)
{
	return HOST(
		epoll_ctl(epoll.raw, EPOLL_CTL_ADD, source.raw, &(struct epoll_event){ EPOLLIN }));
}

static long watch_all(hostfd *epoll)
{
	epoll->raw = (int)TRY(HOST(epoll_create1(EPOLL_CLOEXEC)));
	uint32_t groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV4_RULE |
			  RTMGRP_IPV6_IFADDR | RTMGRP_IPV6_ROUTE | RTMGRP_TC | RTMGRP_NEIGH |
			  1U << (RTNLGRP_IPV6_RULE - 1);
	TRY(host_netlink_open(NETLINK_ROUTE, groups, &route_changes));
	TRY(watch(*epoll, route_changes));
	nftables_changes = HOSTFD_NONE;
	long opened = host_netlink_open(NETLINK_NETFILTER, 1U << (NFNLGRP_NFTABLES - 1),
					&nftables_changes);
	if (opened != -EPROTONOSUPPORT) // else the host has no nftables
		TRY(opened < 0 ? opened : watch(*epoll, nftables_changes));
	ipsec_changes = HOSTFD_NONE;
	opened = host_netlink_open(NETLINK_XFRM, XFRMGRP_POLICY, &ipsec_changes);
	if (opened != -EPROTONOSUPPORT) // else it has no IPsec
		TRY(opened < 0 ? opened : watch(*epoll, ipsec_changes));
	// Legacy tables and tcx programs announce nothing.
	const struct itimerspec period = { { CHECK_SECONDS }, { CHECK_SECONDS } };
	check_timer.raw =
		(int)TRY(HOST(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)));
	TRY(HOST(timerfd_settime(check_timer.raw, 0, &period, NULL)));
	return watch(*epoll, check_timer);
}

long links_follow(struct stand_in *stand_in)
{
	TRY(log_failure(watch_all(&stand_in->changes), "cannot watch the container's network"));
	stand_in->take_changes = take_changes;
	TRY(catch_up(stand_in));
	return rules_refuse(&found);
}
