// Asking the host's kernel about the caller's network namespace.
#pragma once

#include <linux/rtnetlink.h>

#include "base/cursor.h"
#include "base/host.h"

// One link, address or route.
struct netlink_object {
	struct cursor body;
	struct cursor attributes; // what follows the fixed part
	union {
		struct ifinfomsg link;
		struct ifaddrmsg address;
		struct rtmsg route;
	};
};

struct netlink_dump {
	struct netlink_object *objects; // they last as long as the process
	size_t count;
};

// `type` is RTM_GETLINK, RTM_GETADDR or RTM_GETROUTE.
MUST_USE long netlink_dump(uint16_t type, struct netlink_dump *out);
// Copies at most `size` bytes of an attribute. False if there is none.
bool netlink_attribute(const struct netlink_object *object, uint16_t type, void *out, size_t size);
// Sends a dumped object back as a request of another type, such as RTM_DELADDR.
MUST_USE long netlink_send_back(const struct netlink_object *object, uint16_t type);
