// NETLINK_ROUTE, with a file for each kind of object. The namespace is locked throughout.
#pragma once

#include <linux/rtnetlink.h>

#include "net/core/route.h"
#include "net/netlink/netlink.h"

// rtnetlink.c
// "Any" if there is no such attribute.
MUST_USE long rtnetlink_find_ip(struct cursor attributes, uint16_t type, int family,
				struct ip_address *out);
// By the index that the request's sender knows it by.
struct interface *rtnetlink_interface(const struct netlink_request *request, uint32_t index);
// Notes that the request changes something of this interface's, or of none.
void rtnetlink_note_change(const struct netlink_request *request,
			   const struct interface *interface);
// The namespace that a pid or a descriptor in the attributes stands for, or NULL if they have
// neither. It drops the lock for a while, and lends the namespace until the request ends.
MUST_USE long rtnetlink_find_ns(struct netlink_request *request, struct cursor attributes,
				uint16_t pid_type, uint16_t fd_type, struct net_ns **out);

// Each of these serves one type of request. A dump is for one family.
typedef long rtnetlink_handler(struct netlink_request *request);
typedef void rtnetlink_dumper(struct netlink_request *request, int family);
rtnetlink_handler rtnetlink_get_link, rtnetlink_set_link, rtnetlink_delete_link;
rtnetlink_handler rtnetlink_add_address, rtnetlink_delete_address;
rtnetlink_handler rtnetlink_add_route, rtnetlink_delete_route, rtnetlink_get_route;
rtnetlink_handler rtnetlink_add_rule, rtnetlink_delete_rule;
rtnetlink_handler rtnetlink_change_neighbour, rtnetlink_get_neighbour;
rtnetlink_handler rtnetlink_add_nsid, rtnetlink_get_nsid;
rtnetlink_dumper rtnetlink_dump_addresses, rtnetlink_dump_routes, rtnetlink_dump_rules,
	rtnetlink_dump_neighbours;

// nsid.c: gives `peer` a number if it has none. -1 if that fails.
int rtnetlink_nsid_for(struct net_ns *ns, struct net_ns *peer);

// For a header's one byte.
static inline uint8_t short_table(uint32_t table)
{
	return !table ? RT_TABLE_MAIN : table > UINT8_MAX ? RT_TABLE_COMPAT : (uint8_t)table;
}

// RTA_TABLE is also FRA_TABLE.
static inline uint32_t parse_table(struct cursor attributes, uint8_t in_header)
{
	uint32_t table = netlink_u32_or(attributes, RTA_TABLE, in_header);
	return table == RT_TABLE_MAIN ? MAIN_TABLE : table;
}
