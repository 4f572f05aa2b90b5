// A namespace's interfaces, addresses, routes and rules in a snapshot.
//
// What was given to the sandbox is given again by whoever restores it, so only what the guest made
// is saved. Packets on their way, and what ARP and bridges have learnt, are not.
#pragma once

#include "base/snapshot.h"
#include "net/core/stack.h"

// The namespace is locked.
MUST_USE long links_snapshot(struct snapshot *s, struct net_ns *ns);
// Then its veths' peers and its numbers for other namespaces, which are of `kind`. Hold no lock.
MUST_USE long links_snapshot_peers(struct snapshot *s, struct net_ns *ns,
				   const struct snapshot_kind *kind);
