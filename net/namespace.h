// Making and ending a network namespace: interfaces, routes, ports and abstract Unix names.
#pragma once

#include "net/core/stack.h"

// It has only a loopback interface, which is down, as after unshare(2), unless `loopback_up`.
struct net_ns *net_ns_new(struct account *account, struct user_ns *owner, bool loopback_up);
// With a clock of the caller's, timers run only through net_run_timers.
struct net_ns *net_ns_new_with_clock(struct account *account, struct user_ns *owner,
				     struct net_clock *clock);
// Hold no lock.
void net_ns_put(struct net_ns *ns);
DEFINE_OWNED(net_ns)

// Waits, for as long as it makes progress, until what closed sockets still owe to other hosts has
// left, and gives how many bytes have not. For when a container's processes have been killed. It
// waits less once *hurried is set. Hold no lock.
size_t net_ns_flush(struct net_ns *ns, const atomic_bool *hurried);
