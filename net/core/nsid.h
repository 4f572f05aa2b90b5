// The numbers by which one namespace knows others, in netlink's messages.
#pragma once

#include "net/core/stack.h"

enum { NS_IDS_MAX = 4096 };

// It ends with either namespace, and keeps neither.
struct net_ns_id {
	struct list_node node, peer_node;
	struct net_ns *ns, *peer;
	int id;
};

// -1 if it has none.
int nsid_of(const struct net_ns *ns, const struct net_ns *peer);
struct net_ns *nsid_find(const struct net_ns *ns, int id);
// Gives the number, which is the lowest free one if `id` is negative.
MUST_USE long nsid_assign(struct net_ns *ns, struct net_ns *peer, int id);
void nsid_remove(struct net_ns_id *entry);
