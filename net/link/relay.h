// The Sentry's side of base/relay_protocol.h.
#pragma once

#include "base/host.h"
#include "net/namespace.h"

// Gives the namespace an eth0 whose default routes lead to the gofer. Connections to a loopback
// port that no guest holds are offered to the gofer too. Takes `control`. The namespace then lasts
// as long as the Sentry. Hold no lock.
MUST_USE long relay_attach(struct net_ns *ns, hostfd control);
// The same without eth0.
MUST_USE long relay_attach_to_loopback(struct net_ns *ns, hostfd control);
