// The nftables of the host's namespace that a container was given. They hold beside the guest's own
// tables, and the guest can neither see nor change them.
#pragma once

#include "base/cursor.h"

struct net_ns;

// The type of a netlink message whose body is all that the host has listed.
enum { HOST_NFTABLES = 0xf00 };

struct nftables_refusal {
	uint16_t type;		  // of the message, or 0 if it is the whole that is wrong
	struct cursor attributes; // within the listing
	char expression[32];	  // or empty
};

// Replaces those that it had, which stay if this fails. The namespace is locked.
MUST_USE long netfilter_follow_host(struct net_ns *ns, struct cursor listing);
// Whether that would succeed.
MUST_USE long netfilter_check_host(struct cursor listing, struct nftables_refusal *out);
