// Routes. Each has one next hop, of its own IP version.
#include "net/netlink/rtnetlink.h"

#include <linux/icmpv6.h>

enum { IPV6_DEFAULT_METRIC = 1024 };

// `type` is for one that neither refuses nor is local.
static void describe(const struct route *route, uint8_t type, unsigned flags,
		     struct netlink_answer *answer)
{
	bool v4 = ip_is_v4(route->destination);
	bool lacks_carrier = !route->refusal && type == RTN_UNICAST && !route->is_local &&
			     !route->interface->carrier;
	struct rtmsg info = { .rtm_family = (uint8_t)ip_family(route->destination),
			      .rtm_dst_len = (uint8_t)route->prefix,
			      .rtm_table = short_table(route->table),
			      .rtm_protocol = route->protocol,
			      .rtm_scope = v4 ? route->scope : RT_SCOPE_UNIVERSE,
			      .rtm_type = route->refusal
						  ?: route->is_local ? RTN_LOCAL
								     : type,
			      .rtm_flags = flags | (route->is_on_link ? RTNH_F_ONLINK : 0) |
					   (lacks_carrier ? RTNH_F_LINKDOWN : 0) };
	answer_begin(answer, &info, sizeof info);
	answer_add_u32(answer, RTA_TABLE, route->table ?: RT_TABLE_MAIN);
	if (route->prefix)
		answer_add_ip(answer, RTA_DST, route->destination);
	if (route->metric || !v4)
		answer_add_u32(answer, RTA_PRIORITY, route->metric);
	if (route->mtu) {
		size_t metrics = answer_nest(answer, RTA_METRICS);
		answer_add_u32(answer, RTAX_MTU, route->mtu);
		answer_end_nest(answer, metrics);
	}
	if (!ip_is_any(route->source))
		answer_add_ip(answer, RTA_PREFSRC, route->source);
	if (!ip_is_any(route->gateway))
		answer_add_ip(answer, RTA_GATEWAY, route->gateway);
	if (!v4 || !route->refusal)
		answer_add_u32(answer, RTA_OIF, (uint32_t)route->interface->index);
	if (!v4)
		answer_add_u8(answer, RTA_PREF, ICMPV6_ROUTER_PREF_MEDIUM);
}

void rtnetlink_announce_route(const struct route *route, bool exists)
{
	struct netlink_answer answer;
	describe(route, RTN_UNICAST, 0, &answer);
	netlink_announce(route->interface->ns,
			 ip_is_v4(route->destination) ? RTNLGRP_IPV4_ROUTE : RTNLGRP_IPV6_ROUTE,
			 exists ? RTM_NEWROUTE : RTM_DELROUTE, &answer);
}

// Only a strict request's filters count.
static void list_route(struct netlink_request *request, const struct route *route, uint8_t type)
{
	struct cursor body = request->body;
	struct rtmsg only;
	netlink_take_fixed(&body, &only, sizeof only);
	uint32_t table = netlink_u32_or(body, RTA_TABLE, only.rtm_table);
	uint32_t device = netlink_u32_or(body, RTA_OIF, 0);
	if (request->is_strict && ((only.rtm_flags & RTM_F_CLONED) ||
				   (table && table != (route->table ?: RT_TABLE_MAIN)) ||
				   (device && (int)device != route->interface->index) ||
				   (only.rtm_protocol && only.rtm_protocol != route->protocol)))
		return;
	struct netlink_answer answer;
	describe(route, type, 0, &answer);
	netlink_emit(request, RTM_NEWROUTE, &answer);
}

static void list_local_routes(struct netlink_request *request,
			      const struct interface_address *entry)
{
	bool v4 = ip_is_v4(entry->address), up = entry->interface->flags & IFF_UP;
	struct route own = { .destination = entry->address,
			     .prefix = (unsigned)ip_size(entry->address) * 8,
			     .source = v4 ? entry->address : IPV6_ANY,
			     .interface = entry->interface,
			     .table = RT_TABLE_LOCAL,
			     .protocol = RTPROT_KERNEL,
			     .scope = RT_SCOPE_HOST };
	struct route network = own, broadcast = own;
	network.destination = ip_network(entry->address, entry->prefix);
	network.prefix = entry->prefix;
	broadcast.destination = address_broadcast(entry);
	broadcast.scope = RT_SCOPE_LINK;
	if (v4 && up && entry->interface == request->ns->loopback && network.prefix < own.prefix)
		list_route(request, &network, RTN_LOCAL);
	list_route(request, &own, RTN_LOCAL);
	if (up && !entry->is_secondary && !ip_is_any(broadcast.destination))
		list_route(request, &broadcast, RTN_BROADCAST);
}

// As on Linux, IPv4's default routes come first and IPv6's last.
void rtnetlink_dump_routes(struct netlink_request *request, int family)
{
	for (int pass = 0; pass < 2; pass++)
		LIST_FOR_EACH(route, &request->ns->routes, struct route, node)
			if (ip_family(route->destination) == family &&
			    pass == (route->prefix || family == AF_INET6))
				list_route(request, route, RTN_UNICAST);
	LIST_FOR_EACH(interface, &request->ns->interfaces, struct interface, node)
		LIST_FOR_EACH(entry, &request->ns->addresses, struct interface_address, node)
			if (entry->interface == interface && ip_family(entry->address) == family)
				list_local_routes(request, entry);
}

static long parse(const struct netlink_request *request, struct route *out)
{
	struct cursor body = request->body, value;
	struct rtmsg info;
	TRY(cur_bytes(&body, &info, sizeof info));
	uint32_t index = netlink_u32_or(body, RTA_OIF, 0);
	*out = (struct route){ .prefix = info.rtm_dst_len,
			       .interface = rtnetlink_interface(request, index),
			       .metric = netlink_u32_or(body, RTA_PRIORITY, 0),
			       .table = parse_table(body, info.rtm_table),
			       .refusal = route_type_refuses(info.rtm_type) ? info.rtm_type : 0,
			       .is_local = info.rtm_type == RTN_LOCAL,
			       .is_on_link = info.rtm_flags & RTNH_F_ONLINK,
			       .protocol = info.rtm_protocol,
			       .scope = info.rtm_scope,
			       .of_host = request->is_of_host };
	TRY(rtnetlink_find_ip(body, RTA_DST, info.rtm_family, &out->destination));
	TRY(rtnetlink_find_ip(body, RTA_GATEWAY, info.rtm_family, &out->gateway));
	TRY(rtnetlink_find_ip(body, RTA_PREFSRC, info.rtm_family, &out->source));
	if (netlink_find(body, RTA_METRICS, &value) == 0)
		out->mtu = netlink_u32_or(value, RTAX_MTU, 0);
	static const uint16_t lacked[] = { RTA_MULTIPATH, RTA_VIA, RTA_ENCAP, RTA_NH_ID };
	for (size_t i = 0; i < ARRAY_SIZE(lacked); i++)
		if (netlink_find(body, lacked[i], &value) == 0)
			return -EOPNOTSUPP;
	if (request->header.nlmsg_type != RTM_GETROUTE &&
	    ((info.rtm_type > RTN_LOCAL && !out->refusal) || info.rtm_src_len || info.rtm_tos))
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

// The host has checked its own, and tells of them in any order.
static long check_way(const struct net_ns *ns, const struct route *route)
{
	bool v4 = ip_is_v4(route->destination), has_gateway = !ip_is_any(route->gateway);
	if (route->refusal)
		return v4 && (route->interface || has_gateway) ? -EINVAL : 0;
	if (!ip_is_any(route->source) && !address_owner(ns, route->source))
		return -EINVAL;
	if (route->interface && has_gateway && !route->is_on_link &&
	    !ip_needs_scope(route->gateway) && !route_find_gateway(ns, route))
		return v4 ? -ENETUNREACH : -EHOSTUNREACH;
	return route->interface && !(route->interface->flags & IFF_UP) && !route->is_local
		       ? -ENETDOWN
		       : 0;
}

static void note_change(const struct netlink_request *request, const struct route *route)
{
	rtnetlink_note_change(request, route->interface);
	request->ns->differs_from_host |= route->of_host && !request->is_of_host;
}

long rtnetlink_add_route(struct netlink_request *request)
{
	struct net_ns *ns = request->ns;
	uint16_t flags = request->header.nlmsg_flags;
	struct route wanted, *rival = NULL;
	TRY(parse(request, &wanted));
	bool v4 = ip_is_v4(wanted.destination);
	TRY(request->is_of_host ? 0 : check_way(ns, &wanted));
	if (!wanted.interface && !wanted.refusal && !ip_is_any(wanted.gateway))
		wanted.interface = route_find_gateway(ns, &wanted);
	if (!v4) {
		wanted.metric = wanted.metric ?: IPV6_DEFAULT_METRIC;
		wanted.protocol = wanted.protocol ?: RTPROT_BOOT;
		if (wanted.prefix <= ip_size(wanted.destination) * 8)
			wanted.destination = ip_network(wanted.destination, wanted.prefix);
	}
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
	note_change(request, &wanted);
	if (rival && (flags & NLM_F_REPLACE)) {
		note_change(request, rival);
		route_remove(ns, rival);
	}
	return 0;
}

long rtnetlink_delete_route(struct netlink_request *request)
{
	struct route wanted;
	TRY(parse(request, &wanted));
	LIST_FOR_EACH(route, &request->ns->routes, struct route, node)
		if (same_destination(route, &wanted) &&
		    (!wanted.refusal || wanted.refusal == route->refusal) &&
		    (!wanted.metric || wanted.metric == route->metric) &&
		    (!wanted.interface || wanted.interface == route->interface) &&
		    (ip_is_any(wanted.gateway) || ip_equal(wanted.gateway, route->gateway))) {
			note_change(request, route);
			route_remove(request->ns, route);
			return 0;
		}
	return -ESRCH;
}

long rtnetlink_get_route(struct netlink_request *request)
{
	struct route asked;
	TRY(parse(request, &asked));
	struct cursor attributes = request->body;
	TRY(cur_skip(&attributes, sizeof(struct rtmsg)));
	struct route_key key = {
		.destination = asked.destination,
		.device = asked.interface ? asked.interface->index : 0,
		.incoming = rtnetlink_interface(request, netlink_u32_or(attributes, RTA_IIF, 0)),
		.mark = netlink_u32_or(attributes, RTA_MARK, 0),
		.uid = netlink_u32_or(attributes, RTA_UID, request->cred->uid),
	};
	TRY(rtnetlink_find_ip(attributes, RTA_SRC, ip_family(key.destination), &key.source));
	struct egress egress;
	TRY(route_find_for(request->ns, &key, &egress));
	bool v4 = ip_is_v4(key.destination);
	struct route found = { .destination = key.destination,
			       .prefix = (unsigned)ip_size(key.destination) * 8,
			       .source = ip_is_any(key.source) ? egress.source : IPV6_ANY,
			       .interface = egress.interface,
			       .table = v4 && egress.table == RT_TABLE_LOCAL ? MAIN_TABLE
									     : egress.table,
			       .is_local = egress.interface == request->ns->loopback };
	if (!ip_equal(egress.next_hop, key.destination))
		found.gateway = egress.next_hop;
	struct netlink_answer answer;
	describe(&found, egress.broadcast ? RTN_BROADCAST : RTN_UNICAST, v4 ? RTM_F_CLONED : 0,
		 &answer);
	if (!ip_is_any(key.source)) {
		answer.buffer[offsetof(struct rtmsg, rtm_src_len)] = (uint8_t)found.prefix;
		answer_add_ip(&answer, RTA_SRC, key.source);
	}
	netlink_emit(request, RTM_NEWROUTE, &answer);
	return 0;
}
