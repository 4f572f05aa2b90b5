// What the requests about interfaces have in common.
#pragma once

#include "net/netlink/rtnetlink.h"

struct link_request {
	struct ifinfomsg info;
	struct cursor attributes;
	struct net_ns *home; // where it is to be found: the asker's, or that of IFLA_TARGET_NETNSID
	char name[IFNAMSIZ], kind[IFNAMSIZ];
	struct cursor data, port_data; // of its kind's, and of its bridge's
};

// `body` is the request's, or that for a veth's peer.
MUST_USE long link_request_parse(const struct netlink_request *request, struct cursor body,
				 struct link_request *out);
MUST_USE long link_request_find(const struct link_request *asked, struct interface **out);
