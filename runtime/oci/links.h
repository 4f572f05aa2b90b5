// Keeping a sandbox's interfaces like those of the stand-in's network namespace.
#pragma once

#include "runtime/core/stand_in.h"

// Gives the Sentry a packet socket for each Ethernet interface that is up, with its addresses and
// routes, and has the stand-in pass on all later changes. Logs the cause of a failure.
MUST_USE long links_follow(struct stand_in *stand_in);
