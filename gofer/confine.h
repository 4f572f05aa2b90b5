// How the gofer gives up everything but its exports.
#pragma once

#include "gofer/gofer.h"

// Below the gofer's root: the host's /proc for a rootless gofer, and the sandbox's own for root's.
#define PROC_OF_STUBS "proc/others"

// Afterwards the root holds only the exports, /proc/self and PROC_OF_STUBS, and the working
// directory is /proc/self/fd. Fills `roots` with each export's descriptor. Logs the cause of a
// failure.
MUST_USE long confine_to_exports(const struct gofer_config *config, bool rootless, hostfd *roots);
// Drops all but a file server's capabilities, and installs the filter. `relay` may be NULL.
MUST_USE long confine_privileges(const struct net_policy *relay);
