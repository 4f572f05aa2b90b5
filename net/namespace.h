// A network namespace: interfaces, routes, ports and abstract Unix names. This is all that the
// rest of the Sentry needs of it; net/stack.h has the inside.
#pragma once

#include "base/cred.h"

struct net_ns;

// It has only a loopback interface, which is down, as after unshare(2), unless `loopback_up`.
struct net_ns *net_ns_new(struct account *account, struct user_ns *owner, bool loopback_up);
struct net_ns *net_ns_get(struct net_ns *ns);
// Hold no lock.
void net_ns_put(struct net_ns *ns);
DEFINE_OWNED(net_ns)

// Waits, for as long as it makes progress, until what closed sockets still owe to other hosts has
// left, and gives how many bytes have not. For when a container's processes have been killed. It
// waits less once *hurried is set. Hold no lock.
size_t net_ns_flush(struct net_ns *ns, const atomic_bool *hurried);

// Frees the Unix sockets that only each other's queues keep open, which otherwise waits until
// another is closed. Hold no lock.
void net_collect_garbage(void);

struct user_ns *net_ns_owner(const struct net_ns *ns);
