// NETLINK_ROUTE: showing and changing interfaces, addresses and routes, and showing neighbours and
// rules, which only the host changes.
#include "net/netlink/netlink.h"

#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>

#include "net/link/frame.h"

enum { LOWER_UP = 1 << 16, OPERATION_UNKNOWN = 0, OPERATION_DOWN = 2, OPERATION_UP = 6 };
enum { IPV6_DEFAULT_METRIC = 1024, MAIN_PRIORITY = 32766 };
enum { VERB_MASK = 3, VERB_GET = RTM_GETLINK & VERB_MASK };

static void describe_link(const struct interface *interface, struct netlink_answer *answer)
{
	static const uint8_t everyone[ETH_ALEN] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff };
	bool up = interface->flags & IFF_UP, loopback = interface->flags & IFF_LOOPBACK;
	struct ifinfomsg info = { .ifi_type = interface->type,
				  .ifi_index = interface->index,
				  .ifi_flags = interface->flags | (up ? LOWER_UP : 0) };
	const struct link_counters *in = &interface->received, *out = &interface->sent;
	struct rtnl_link_stats64 counters = { in->packets,
					      out->packets,
					      in->bytes,
					      out->bytes,
					      .rx_dropped = in->dropped,
					      .tx_dropped = out->dropped };
	struct rtnl_link_stats short_counters = { in->packets,
						  out->packets,
						  in->bytes,
						  out->bytes,
						  .rx_dropped = in->dropped,
						  .tx_dropped = out->dropped };
	uint8_t state = !up ? OPERATION_DOWN : loopback ? OPERATION_UNKNOWN : OPERATION_UP;
	answer_begin(answer, &info, sizeof info);
	answer_add(answer, IFLA_IFNAME, interface->name, strlen(interface->name) + 1);
	answer_add_u32(answer, IFLA_TXQLEN, TRANSMIT_QUEUE_LENGTH);
	answer_add(answer, IFLA_OPERSTATE, &state, sizeof state);
	answer_add_u32(answer, IFLA_MTU, interface->mtu);
	answer_add_u32(answer, IFLA_GROUP, 0);
	answer_add(answer, IFLA_QDISC, "noqueue", sizeof "noqueue");
	answer_add(answer, IFLA_ADDRESS, interface->mac, ETH_ALEN);
	answer_add(answer, IFLA_BROADCAST, loopback ? interface->mac : everyone, ETH_ALEN);
	answer_add(answer, IFLA_STATS64, &counters, sizeof counters);
	answer_add(answer, IFLA_STATS, &short_counters, sizeof short_counters);
}

static void show_link(struct netlink_request *request, const struct interface *interface)
{
	struct netlink_answer answer;
	describe_link(interface, &answer);
	netlink_emit(request, RTM_NEWLINK, &answer);
}

void rtnetlink_announce_link(const struct interface *interface, bool exists)
{
	struct netlink_answer answer;
	describe_link(interface, &answer);
	netlink_announce(interface->ns, RTNLGRP_LINK, exists ? RTM_NEWLINK : RTM_DELLINK, &answer);
}

static struct interface *named_link(const struct net_ns *ns, int index, struct cursor attributes)
{
	char name[IFNAMSIZ] = "";
	struct cursor value;
	if (netlink_find(attributes, IFLA_IFNAME, &value) == 0)
		IGNORE(cur_bytes(&value, name, MIN(value.left, sizeof name - 1)));
	return index ? interface_by_index(ns, index) : interface_by_name(ns, name);
}

static long serve_link(struct netlink_request *request)
{
	struct cursor body = request->body, value;
	struct ifinfomsg info;
	netlink_take_fixed(&body, &info, sizeof info);
	if (request->is_dump) {
		LIST_FOR_EACH(interface, &request->ns->interfaces, struct interface, node)
			show_link(request, interface);
		return 0;
	}
	struct interface *interface = named_link(request->ns, info.ifi_index, body);
	uint16_t type = request->header.nlmsg_type;
	if (type == RTM_NEWLINK && (request->header.nlmsg_flags & NLM_F_CREATE))
		return interface ? -EEXIST : -EOPNOTSUPP;
	if (!interface)
		return -ENODEV;
	if (type == RTM_GETLINK) {
		show_link(request, interface);
		return 0;
	}
	if (netlink_find(body, IFLA_ADDRESS, &value) == 0 ||
	    named_link(request->ns, 0, body) !=
		    (netlink_find(body, IFLA_IFNAME, &value) == 0 ? interface : NULL))
		return -EOPNOTSUPP;
	TRY(interface_set_mtu(interface, netlink_u32_or(body, IFLA_MTU, interface->mtu)));
	bool changes_up = info.ifi_change ? info.ifi_change & IFF_UP : info.ifi_flags;
	return changes_up ? interface_set_up(interface, info.ifi_flags & IFF_UP) : 0;
}

static uint8_t scope_of(struct ip_address address)
{
	return ip_is_loopback(address)	 ? RT_SCOPE_HOST
	       : ip_needs_scope(address) ? RT_SCOPE_LINK
					 : RT_SCOPE_UNIVERSE;
}

static void describe_address(const struct interface_address *entry, struct netlink_answer *answer)
{
	const struct interface *interface = entry->interface;
	struct ifaddrmsg info = { (uint8_t)ip_family(entry->address), (uint8_t)entry->prefix,
				  IFA_F_PERMANENT, scope_of(entry->address),
				  (uint32_t)interface->index };
	struct ifa_cacheinfo for_ever = { UINT32_MAX, UINT32_MAX };
	answer_begin(answer, &info, sizeof info);
	answer_add_ip(answer, IFA_ADDRESS, entry->address);
	if (ip_is_v4(entry->address)) {
		answer_add_ip(answer, IFA_LOCAL, entry->address);
		if ((interface->flags & IFF_BROADCAST) && !ip_is_any(address_broadcast(entry)))
			answer_add_ip(answer, IFA_BROADCAST, address_broadcast(entry));
		answer_add(answer, IFA_LABEL, interface->name, strlen(interface->name) + 1);
	}
	answer_add(answer, IFA_CACHEINFO, &for_ever, sizeof for_ever);
}

static void show_address(struct netlink_request *request, const struct interface_address *entry)
{
	struct netlink_answer answer;
	describe_address(entry, &answer);
	netlink_emit(request, RTM_NEWADDR, &answer);
}

void rtnetlink_announce_address(const struct interface_address *entry, bool exists)
{
	struct netlink_answer answer;
	describe_address(entry, &answer);
	netlink_announce(entry->interface->ns,
			 ip_is_v4(entry->address) ? RTNLGRP_IPV4_IFADDR : RTNLGRP_IPV6_IFADDR,
			 exists ? RTM_NEWADDR : RTM_DELADDR, &answer);
}

// "Any" if there is no such attribute.
static long find_ip(struct cursor attributes, uint16_t type, int family, struct ip_address *out)
{
	struct cursor value;
	if (family != AF_INET && family != AF_INET6)
		return -EOPNOTSUPP;
	*out = ip_any(family == AF_INET);
	return netlink_find(attributes, type, &value) < 0 ? 0
							  : cur_ip(&value, family == AF_INET, out);
}

static long parse_address(const struct net_ns *ns, struct cursor body,
			  struct interface_address *out)
{
	struct ifaddrmsg info;
	TRY(cur_bytes(&body, &info, sizeof info));
	TRY(find_ip(body, IFA_LOCAL, info.ifa_family, &out->address));
	if (ip_is_any(out->address))
		TRY(find_ip(body, IFA_ADDRESS, info.ifa_family, &out->address));
	out->prefix = info.ifa_prefixlen;
	out->interface = interface_by_index(ns, (int)info.ifa_index);
	return out->interface ? 0 : -ENODEV;
}

static long add_address(struct net_ns *ns, struct cursor body, uint16_t flags, bool routed)
{
	struct interface_address wanted;
	TRY(parse_address(ns, body, &wanted));
	const struct interface_address *known = address_find(ns, wanted.interface, wanted.address);
	if (known && (flags & (NLM_F_REPLACE | NLM_F_EXCL)) == NLM_F_REPLACE &&
	    (known->prefix == wanted.prefix || !ip_is_v4(known->address))) {
		rtnetlink_announce_address(known, true);
		return 0;
	}
	return address_add(wanted.interface, wanted.address, wanted.prefix, routed);
}

static long delete_address(struct net_ns *ns, struct cursor body)
{
	struct interface_address wanted;
	TRY(parse_address(ns, body, &wanted));
	struct interface_address *found = address_find(ns, wanted.interface, wanted.address);
	if (!found)
		return -EADDRNOTAVAIL;
	address_remove(found);
	return 0;
}

// For a header's one byte.
static uint8_t short_table(uint32_t table)
{
	return !table ? RT_TABLE_MAIN : table > UINT8_MAX ? RT_TABLE_COMPAT : (uint8_t)table;
}

static uint32_t parse_table(struct cursor attributes, uint8_t in_header)
{
	uint32_t table = netlink_u32_or(attributes, RTA_TABLE, in_header); // which is FRA_TABLE
	return table == RT_TABLE_MAIN ? 0 : table;
}

// `is_entry` is false for the result of a lookup.
static void describe_route(const struct route *route, uint8_t type, bool is_entry,
			   struct netlink_answer *answer)
{
	bool v4 = ip_is_v4(route->destination);
	bool direct = v4 && ip_is_any(route->gateway) && !route->refusal;
	uint8_t scope = type == RTN_LOCAL ? RT_SCOPE_HOST : RT_SCOPE_LINK;
	struct rtmsg info = { .rtm_family = (uint8_t)ip_family(route->destination),
			      .rtm_dst_len = (uint8_t)route->prefix,
			      .rtm_table = short_table(route->table),
			      .rtm_protocol = route->of_address ? RTPROT_KERNEL : RTPROT_BOOT,
			      .rtm_scope = direct && is_entry ? scope : RT_SCOPE_UNIVERSE,
			      .rtm_type = route->refusal ?: type };
	answer_begin(answer, &info, sizeof info);
	answer_add_u32(answer, RTA_TABLE, route->table ?: RT_TABLE_MAIN);
	if (route->prefix)
		answer_add_ip(answer, RTA_DST, route->destination);
	if (route->metric)
		answer_add_u32(answer, RTA_PRIORITY, route->metric);
	if (!ip_is_any(route->source))
		answer_add_ip(answer, RTA_PREFSRC, route->source);
	if (!ip_is_any(route->gateway))
		answer_add_ip(answer, RTA_GATEWAY, route->gateway);
	if (!v4 || !route->refusal)
		answer_add_u32(answer, RTA_OIF, (uint32_t)route->interface->index);
}

static void show_route(struct netlink_request *request, const struct route *route, uint8_t type)
{
	struct netlink_answer answer;
	describe_route(route, type, request->is_dump, &answer);
	netlink_emit(request, RTM_NEWROUTE, &answer);
}

// The local table is not kept, since it follows from the addresses.
static void show_local_routes(struct netlink_request *request,
			      const struct interface_address *entry)
{
	bool v4 = ip_is_v4(entry->address), up = entry->interface->flags & IFF_UP;
	struct route own = { .destination = entry->address,
			     .prefix = (unsigned)ip_size(entry->address) * 8,
			     .source = v4 ? entry->address : IPV6_ANY,
			     .interface = entry->interface,
			     .table = RT_TABLE_LOCAL,
			     .of_address = true };
	struct route network = own, broadcast = own;
	network.destination = ip_network(entry->address, entry->prefix);
	network.prefix = entry->prefix;
	broadcast.destination = address_broadcast(entry);
	if (v4 && up && entry->interface == request->ns->loopback && network.prefix < own.prefix)
		show_route(request, &network, RTN_LOCAL);
	show_route(request, &own, RTN_LOCAL);
	if (up && !ip_is_any(broadcast.destination))
		show_route(request, &broadcast, RTN_BROADCAST);
}

void rtnetlink_announce_route(const struct route *route, bool exists)
{
	struct netlink_answer answer;
	describe_route(route, RTN_UNICAST, true, &answer);
	netlink_announce(route->interface->ns,
			 ip_is_v4(route->destination) ? RTNLGRP_IPV4_ROUTE : RTNLGRP_IPV6_ROUTE,
			 exists ? RTM_NEWROUTE : RTM_DELROUTE, &answer);
}

static long parse_route(const struct net_ns *ns, struct cursor body, struct route *out)
{
	struct rtmsg info;
	TRY(cur_bytes(&body, &info, sizeof info));
	uint32_t index = netlink_u32_or(body, RTA_OIF, 0);
	*out = (struct route){ .prefix = info.rtm_dst_len,
			       .interface = interface_by_index(ns, (int)index),
			       .metric = netlink_u32_or(body, RTA_PRIORITY, 0),
			       .refusal = route_type_refuses(info.rtm_type) ? info.rtm_type : 0,
			       .of_address = info.rtm_protocol == RTPROT_KERNEL };
	TRY(find_ip(body, RTA_DST, info.rtm_family, &out->destination));
	TRY(find_ip(body, RTA_GATEWAY, info.rtm_family, &out->gateway));
	TRY(find_ip(body, RTA_PREFSRC, info.rtm_family, &out->source));
	out->table = parse_table(body, info.rtm_table);
	struct cursor value;
	if ((info.rtm_type > RTN_UNICAST && !out->refusal) || out->table == RT_TABLE_LOCAL ||
	    out->table == RT_TABLE_DEFAULT || netlink_find(body, RTA_MULTIPATH, &value) == 0 ||
	    netlink_find(body, RTA_VIA, &value) == 0)
		return -EOPNOTSUPP;
	return index && !out->interface ? -ENODEV : 0;
}

static bool same_destination(const struct route *a, const struct route *b)
{
	return a->table == b->table && a->prefix == b->prefix &&
	       ip_equal(a->destination, b->destination);
}

static bool same_way(const struct route *route, const struct route *wanted)
{
	return route->refusal == wanted->refusal && ip_equal(route->gateway, wanted->gateway) &&
	       ip_equal(route->source, wanted->source) &&
	       (!wanted->interface || route->interface == wanted->interface);
}

static long add_route(struct net_ns *ns, struct cursor body, uint16_t flags)
{
	struct route wanted, *rival = NULL;
	TRY(parse_route(ns, body, &wanted));
	bool v4 = ip_is_v4(wanted.destination);
	if (wanted.refusal && v4 && (wanted.interface || !ip_is_any(wanted.gateway)))
		return -EINVAL;
	if (!v4 && !wanted.metric)
		wanted.metric = IPV6_DEFAULT_METRIC;
	LIST_FOR_EACH(route, &ns->routes, struct route, node) {
		if (!same_destination(route, &wanted) || route->metric != wanted.metric)
			continue;
		bool is_replaced = !rival && (flags & NLM_F_REPLACE);
		if ((flags & NLM_F_EXCL) || (!is_replaced && same_way(route, &wanted)))
			return -EEXIST;
		rival = rival ?: route;
	}
	// IPv6 creates a route unless it was asked only to replace one.
	if (!(flags & NLM_F_CREATE) && (flags & NLM_F_REPLACE ? !rival : v4))
		return -ENOENT;
	TRY(route_add(ns, &wanted));
	if (rival && (flags & NLM_F_REPLACE))
		route_remove(ns, rival);
	return 0;
}

static long delete_route(struct net_ns *ns, struct cursor body)
{
	struct route wanted;
	TRY(parse_route(ns, body, &wanted));
	LIST_FOR_EACH(route, &ns->routes, struct route, node)
		if (same_destination(route, &wanted) &&
		    (!wanted.refusal || wanted.refusal == route->refusal) &&
		    (!wanted.metric || wanted.metric == route->metric) &&
		    (!wanted.interface || wanted.interface == route->interface) &&
		    (ip_is_any(wanted.gateway) || ip_equal(wanted.gateway, route->gateway))) {
			route_remove(ns, route);
			return 0;
		}
	return -ESRCH;
}

static long look_up_route(struct netlink_request *request)
{
	struct route route;
	struct egress egress;
	TRY(parse_route(request->ns, request->body, &route));
	struct cursor attributes = request->body;
	TRY(cur_skip(&attributes, sizeof(struct rtmsg)));
	TRY(find_ip(attributes, RTA_SRC, ip_family(route.destination), &route.source));
	TRY(route_find_from(request->ns, route.source, route.destination,
			    route.interface ? route.interface->index : 0, &egress));
	route.prefix = (unsigned)ip_size(route.destination) * 8;
	route.refusal = 0;
	route.interface = egress.interface;
	route.source = egress.source;
	if (!ip_equal(egress.next_hop, route.destination))
		route.gateway = egress.next_hop;
	show_route(request, &route,
		   egress.interface == request->ns->loopback ? RTN_LOCAL : RTN_UNICAST);
	return 0;
}

static void show_neighbour(struct netlink_request *request, const struct neighbour *neighbour)
{
	bool is_trusted = request->ns->now < neighbour->trusted_until;
	struct ndmsg info = { .ndm_family = (uint8_t)ip_family(neighbour->address),
			      .ndm_ifindex = neighbour->ethernet->interface.index,
			      .ndm_state = neighbour->is_permanent ? NUD_PERMANENT
					   : !neighbour->known	   ? NUD_INCOMPLETE
					   : is_trusted		   ? NUD_REACHABLE
								   : NUD_STALE,
			      .ndm_type = RTN_UNICAST };
	struct netlink_answer answer;
	answer_begin(&answer, &info, sizeof info);
	answer_add_ip(&answer, NDA_DST, neighbour->address);
	if (neighbour->known)
		answer_add(&answer, NDA_LLADDR, neighbour->mac, ETH_ALEN);
	netlink_emit(request, RTM_NEWNEIGH, &answer);
}

// The host names only the interfaces that it has given.
static long change_neighbour(struct net_ns *ns, struct cursor body, bool adds)
{
	struct ndmsg info;
	struct ip_address address;
	struct cursor mac;
	TRY(cur_bytes(&body, &info, sizeof info));
	TRY(find_ip(body, NDA_DST, info.ndm_family, &address));
	struct interface *interface = interface_by_index(ns, info.ndm_ifindex);
	if (!interface || interface->in_memory || netlink_find(body, NDA_LLADDR, &mac) < 0 ||
	    mac.left != ETH_ALEN)
		return -EINVAL;
	return neighbour_set(ethernet_of(interface), address, adds ? mac.at : NULL);
}

static long change_rule(struct net_ns *ns, struct cursor body, bool adds)
{
	struct fib_rule_hdr info;
	TRY(cur_bytes(&body, &info, sizeof info));
	struct route_rule rule = { .priority = netlink_u32_or(body, FRA_PRIORITY, 0),
				   .table = parse_table(body, info.table),
				   .source_prefix = info.src_len,
				   .destination_prefix = info.dst_len };
	TRY(find_ip(body, FRA_SRC, info.family, &rule.source));
	TRY(find_ip(body, FRA_DST, info.family, &rule.destination));
	return (size_t)MAX(info.src_len, info.dst_len) > ip_size(rule.source) * 8
		       ? -EINVAL
		       : route_rule_change(ns, &rule, adds);
}

static void show_rule(struct netlink_request *request, const struct route_rule *rule)
{
	struct fib_rule_hdr info = { (uint8_t)ip_family(rule->source),
				     (uint8_t)rule->destination_prefix,
				     (uint8_t)rule->source_prefix,
				     .table = short_table(rule->table), .action = FR_ACT_TO_TBL };
	struct netlink_answer answer;
	answer_begin(&answer, &info, sizeof info);
	answer_add_u32(&answer, FRA_TABLE, rule->table ?: RT_TABLE_MAIN);
	answer_add_u32(&answer, FRA_PRIORITY, rule->priority);
	if (rule->source_prefix)
		answer_add_ip(&answer, FRA_SRC, rule->source);
	if (rule->destination_prefix)
		answer_add_ip(&answer, FRA_DST, rule->destination);
	netlink_emit(request, RTM_NEWRULE, &answer);
}

// The host's lie between those that Linux starts with.
static void show_rules(struct netlink_request *request, int family)
{
	struct ip_address any = ip_any(family == AF_INET);
	struct route_rule usual = { .table = RT_TABLE_LOCAL, .source = any, .destination = any };
	show_rule(request, &usual);
	LIST_FOR_EACH(rule, &request->ns->route_rules, struct route_rule, node)
		if (ip_family(rule->source) == family &&
		    (rule->table || rule->priority != MAIN_PRIORITY))
			show_rule(request, rule);
	usual.priority = MAIN_PRIORITY;
	usual.table = RT_TABLE_MAIN;
	show_rule(request, &usual);
	usual.priority++;
	usual.table = RT_TABLE_DEFAULT;
	if (family == AF_INET)
		show_rule(request, &usual);
}

// All of IPv4 comes before IPv6. What this stack does not have, such as qdiscs, is an empty list.
static void dump(struct netlink_request *request, int family)
{
	uint8_t wanted = request->body.left ? request->body.at[0] : AF_UNSPEC;
	if (wanted != family && (wanted == AF_INET || wanted == AF_INET6))
		return;
	if (request->header.nlmsg_type == RTM_GETADDR)
		LIST_FOR_EACH(entry, &request->ns->addresses, struct interface_address, node)
			if (ip_family(entry->address) == family)
				show_address(request, entry);
	if (request->header.nlmsg_type == RTM_GETROUTE)
		LIST_FOR_EACH(route, &request->ns->routes, struct route, node)
			if (ip_family(route->destination) == family)
				show_route(request, route, RTN_UNICAST);
	if (request->header.nlmsg_type == RTM_GETROUTE)
		LIST_FOR_EACH(entry, &request->ns->addresses, struct interface_address, node)
			if (ip_family(entry->address) == family)
				show_local_routes(request, entry);
	if (request->header.nlmsg_type == RTM_GETRULE)
		show_rules(request, family);
	if (request->header.nlmsg_type == RTM_GETNEIGH)
		LIST_FOR_EACH(neighbour, &request->ns->neighbours, struct neighbour, all_node)
			if (ip_family(neighbour->address) == family)
				show_neighbour(request, neighbour);
}

long rtnetlink_serve(struct netlink_request *request)
{
	uint16_t type = request->header.nlmsg_type, flags = request->header.nlmsg_flags;
	bool gets = (type & VERB_MASK) == VERB_GET;
	if (type > RTM_MAX)
		return -EOPNOTSUPP;
	if (!gets && !request->may_change)
		return -EPERM;
	request->ns->is_reconfigured |= !gets;
	request->is_dump = gets && (flags & NLM_F_DUMP);
	if (request->is_dump && type != RTM_GETLINK) {
		dump(request, AF_INET);
		dump(request, AF_INET6);
		return 0;
	}
	switch (type) {
	case RTM_GETLINK:
	case RTM_NEWLINK:
	case RTM_SETLINK:
		return serve_link(request);
	case RTM_NEWADDR:
		return add_address(request->ns, request->body, flags, true);
	case RTM_DELADDR:
		return delete_address(request->ns, request->body);
	case RTM_NEWROUTE:
		return add_route(request->ns, request->body, flags);
	case RTM_DELROUTE:
		return delete_route(request->ns, request->body);
	case RTM_GETROUTE:
		return look_up_route(request);
	default:
		return -EOPNOTSUPP;
	}
}

static long follow(struct net_ns *ns, uint16_t type, struct cursor body)
{
	switch (type) {
	case RTM_NEWADDR:
		return add_address(ns, body, 0, false);
	case RTM_DELADDR:
		return delete_address(ns, body);
	case RTM_NEWROUTE:
		return add_route(ns, body, NLM_F_CREATE);
	case RTM_DELROUTE:
		return delete_route(ns, body);
	case RTM_NEWNEIGH:
	case RTM_DELNEIGH:
		return change_neighbour(ns, body, type == RTM_NEWNEIGH);
	default:
		return change_rule(ns, body, type == RTM_NEWRULE);
	}
}

long rtnetlink_follow_host(struct net_ns *ns, uint16_t type, struct cursor body)
{
	long result = follow(ns, type, body);
	// The guest may already have made the same change, or have disabled IPv6.
	return result == -EEXIST || result == -EADDRNOTAVAIL || result == -ESRCH ||
			       result == -EACCES
		       ? 0
		       : result;
}
