// How the gofer gives up everything but its exports.
#pragma once

#include "gofer/gofer.h"

// Afterwards the root holds only the exports and a read-only /proc, and the working directory is
// /proc/self/fd. Fills `roots` with each export's descriptor. Logs the cause of a failure.
MUST_USE long confine_to_exports(const struct gofer_config *config, bool rootless, hostfd *roots);
// Drops all but a file server's capabilities, and installs the filter. `relay` may be NULL.
MUST_USE long confine_privileges(const struct net_policy *relay);
