// Network namespaces in a snapshot (base/snapshot.h).
#pragma once

#include "base/snapshot.h"
#include "net/core/stack.h"

extern const struct snapshot_kind net_ns_kind;

// Lists its settings, and its IP and netlink sockets, unless that has been done. Afterwards those
// that a file may own have numbers as any_socket_kind.
MUST_USE long net_ns_snapshot(struct snapshot *s, struct net_ns *ns);
