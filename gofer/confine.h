// How the gofer gives up everything but its exports.
#pragma once

#include "gofer/gofer.h"

// Below the gofer's root: the /proc from which it reads the sizes of stubs.
#define PROC_OF_STUBS "proc/others"

// Afterwards the root holds only the exports, /proc/self/fd, /proc/self/fdinfo and PROC_OF_STUBS,
// and the working directory is /proc/self/fd. Fills `roots` with each export's descriptor. Gives
// whether PROC_OF_STUBS is the host's /proc, and logs the cause of a failure.
MUST_USE long confine_to_exports(const struct gofer_config *config, bool rootless, hostfd *roots);
// Enters a Landlock domain, drops all but a file server's capabilities, and installs the filter.
// `relay` may be NULL. A host without Landlock is an error only with `needs_landlock`.
MUST_USE long confine_privileges(const struct net_policy *relay, bool needs_landlock);
