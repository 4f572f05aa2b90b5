// Talking to the host's kernel about the caller's network namespace.
#pragma once

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "base/host.h"
#include "base/netlink.h"
#include "base/text.h"

enum { LOOPBACK_INDEX = 1 };

// `groups` has a bit for each kind of change that it is to hear of.
MUST_USE long host_netlink_open(int protocol, uint32_t groups, hostfd *out);
// Makes a request and waits for its end. What it answers is added to `out`, unless that is NULL.
MUST_USE long host_netlink_ask(hostfd socket, uint16_t type, uint16_t flags, struct cursor body,
			       struct text *out);
// Asks for a dump on a socket of its own, and stops at the first item for which `take` fails.
MUST_USE long host_netlink_dump(int protocol, uint16_t type,
				long (*take)(void *context, struct cursor body), void *context);
// The string in that attribute, or an empty one.
const char *netlink_text(struct cursor attributes, uint16_t type);
