// The Sentry's side of base/relay_protocol.h.
#pragma once

#include "base/cursor.h"
#include "base/host.h"
#include "net/core/stack.h"

// Gives the namespace an eth0 whose default routes lead to the gofer. Connections to a loopback
// port that no guest holds are offered to the gofer too. Takes `control`. The namespace then lasts
// as long as the Sentry. Hold no lock.
MUST_USE long relay_attach(struct net_ns *ns, hostfd control);
// For a container: the gofer gets what is sent to the engine's resolver, and is told where the
// guest listens for TCP. Else as above.
MUST_USE long relay_attach_beside_host(struct net_ns *ns, hostfd control);
// Replaces the sockets that stand in for the host's listeners, by a list of struct relay_listener.
// They get no packet, but are listed, and bind avoids their ports. Hold no lock.
void relay_set_host_listeners(struct net_ns *ns, struct cursor list);
