// A container that gets no interface of the host's, because it shares the host's network or has
// --egress rules. Its gofer makes its connections, and listens where it does, as for `picket do`.
#pragma once

#include "runtime/oci/config.h"

// Gives the config that relay. Call it in the network namespace that the gofer is to use. A member
// of a pod uses the first container's relay, and only needs its name servers. Logs a failure.
MUST_USE long relayed_configure(struct oci_config *config);
