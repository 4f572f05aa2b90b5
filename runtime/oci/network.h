// Handing the interfaces of a container's host network namespace to its sandbox.
#pragma once

#include "runtime/oci/state.h"

// Gives the Sentry a packet socket for each Ethernet interface that is up, with its addresses and
// routes, and takes the addresses away from the host's kernel, which would otherwise answer too.
// Does nothing if the stand-in is in the caller's namespace. Logs the cause of a failure.
MUST_USE long network_hand_over(const struct state *state);
