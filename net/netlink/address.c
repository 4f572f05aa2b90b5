// Addresses.
#include "net/netlink/rtnetlink.h"

enum { KEPT_FLAGS = IFA_F_NODAD | IFA_F_HOMEADDRESS | IFA_F_MANAGETEMPADDR | IFA_F_NOPREFIXROUTE };

static uint32_t seconds_left(const struct net_ns *ns, int64_t until)
{
	return until == NEVER ? UINT32_MAX
			      : (uint32_t)((MAX(until - ns->now, 0) + SECOND - 1) / SECOND);
}

static void describe(const struct interface_address *entry, struct netlink_answer *answer)
{
	const struct interface *interface = entry->interface;
	bool v4 = ip_is_v4(entry->address);
	struct ifaddrmsg info = { (uint8_t)ip_family(entry->address), (uint8_t)entry->prefix,
				  (uint8_t)address_flags(entry), entry->scope,
				  (uint32_t)interface->index };
	struct ifa_cacheinfo times = { seconds_left(interface->ns, entry->preferred_until),
				       seconds_left(interface->ns, entry->valid_until) };
	answer_begin(answer, &info, sizeof info);
	answer_add_ip(answer, IFA_ADDRESS, entry->peer);
	if (v4 || !ip_equal(entry->peer, entry->address))
		answer_add_ip(answer, IFA_LOCAL, entry->address);
	if (!ip_is_any(entry->broadcast))
		answer_add_ip(answer, IFA_BROADCAST, entry->broadcast);
	if (v4)
		answer_add_string(answer, IFA_LABEL,
				  *entry->label ? entry->label : interface->name);
	if (entry->protocol)
		answer_add(answer, IFA_PROTO, &entry->protocol, sizeof entry->protocol);
	answer_add_u32(answer, IFA_FLAGS, address_flags(entry));
	answer_add(answer, IFA_CACHEINFO, &times, sizeof times);
}

void rtnetlink_announce_address(const struct interface_address *entry, bool exists)
{
	struct netlink_answer answer;
	describe(entry, &answer);
	netlink_announce(entry->interface->ns,
			 ip_is_v4(entry->address) ? RTNLGRP_IPV4_IFADDR : RTNLGRP_IPV6_IFADDR,
			 exists ? RTM_NEWADDR : RTM_DELADDR, &answer);
}

void rtnetlink_dump_addresses(struct netlink_request *request, int family)
{
	struct cursor body = request->body;
	struct ifaddrmsg info;
	netlink_take_fixed(&body, &info, sizeof info);
	int only = request->is_strict ? (int)info.ifa_index : 0;
	LIST_FOR_EACH(interface, &request->ns->interfaces, struct interface, node)
		LIST_FOR_EACH(entry, &request->ns->addresses, struct interface_address, node)
			if (entry->interface == interface && ip_family(entry->address) == family &&
			    (!only || only == interface->index)) {
				struct netlink_answer answer;
				describe(entry, &answer);
				netlink_emit(request, RTM_NEWADDR, &answer);
			}
}

static int64_t time_after(const struct net_ns *ns, uint32_t seconds)
{
	return seconds == UINT32_MAX ? NEVER : ns->now + seconds * SECOND;
}

static long parse(const struct netlink_request *request, struct interface_address *out)
{
	struct cursor body = request->body, value;
	struct ifaddrmsg info;
	struct ip_address local, peer;
	TRY(cur_bytes(&body, &info, sizeof info));
	TRY(rtnetlink_find_ip(body, IFA_LOCAL, info.ifa_family, &local));
	TRY(rtnetlink_find_ip(body, IFA_ADDRESS, info.ifa_family, &peer));
	struct interface *interface = rtnetlink_interface(request, info.ifa_index);
	if (!interface)
		return -ENODEV;
	rtnetlink_note_change(request, interface);
	*out = address_of_interface(interface, ip_is_any(local) ? peer : local, info.ifa_prefixlen);
	if (netlink_find(body, IFA_PROTO, &value) >= 0)
		TRY(cur_bytes(&value, &out->protocol, sizeof out->protocol));
	if (request->is_of_host)
		return 0;
	out->peer = ip_is_any(peer) ? local : peer;
	out->flags = netlink_u32_or(body, IFA_FLAGS, info.ifa_flags) & KEPT_FLAGS;
	if (info.ifa_family == AF_INET) {
		out->scope = info.ifa_scope;
		TRY(rtnetlink_find_ip(body, IFA_BROADCAST, AF_INET, &out->broadcast));
		TRY(netlink_string(body, IFA_LABEL, out->label, sizeof out->label));
		if (!strcmp(out->label, interface->name))
			*out->label = '\0';
	}
	struct ifa_cacheinfo times;
	if (netlink_find(body, IFA_CACHEINFO, &value) < 0)
		return 0;
	TRY(cur_bytes(&value, &times, sizeof times));
	out->preferred_until = time_after(request->ns, times.ifa_prefered);
	out->valid_until = time_after(request->ns, times.ifa_valid);
	return times.ifa_valid && times.ifa_prefered <= times.ifa_valid ? 0 : -EINVAL;
}

// The host's address brings no route, since the host tells of those too.
long rtnetlink_add_address(struct netlink_request *request)
{
	struct interface_address wanted;
	TRY(parse(request, &wanted));
	struct interface_address *known =
		address_find(request->ns, wanted.interface, wanted.address);
	if (known &&
	    (request->header.nlmsg_flags & (NLM_F_REPLACE | NLM_F_EXCL)) == NLM_F_REPLACE &&
	    (known->prefix == wanted.prefix || !ip_is_v4(known->address))) {
		address_set_lifetime(known, wanted.preferred_until, wanted.valid_until);
		rtnetlink_announce_address(known, true);
		return 0;
	}
	return address_insert(&wanted, !request->is_of_host);
}

long rtnetlink_delete_address(struct netlink_request *request)
{
	struct interface_address wanted;
	TRY(parse(request, &wanted));
	struct interface_address *found =
		address_find(request->ns, wanted.interface, wanted.address);
	if (!found)
		return -EADDRNOTAVAIL;
	address_remove(found);
	return 0;
}
