// Making the links that a guest may have: "veth", "bridge" and "dummy". A tun is made by its file.
#pragma once

#include "net/link/frame.h"

// Fills in a link of that kind, with what it needs but a name, and not yet registered. One that is
// not wanted after all goes to mem_free. -EOPNOTSUPP for an unknown kind.
MUST_USE long link_new(struct net_ns *ns, const char *kind, struct interface **out);
// Names it as interface_choose_name does, and registers it. `index` is 0 for any.
MUST_USE long link_register(struct interface *interface, struct net_ns *ns, const char *name,
			    int index);
bool link_is_veth(const struct interface *interface);
// Joins two that are registered.
void veth_pair(struct interface *a, struct interface *b);
