// The nftables of the host's network namespace, which the Sentry applies in the host's stead.
#pragma once

#include "base/text.h"
#include "runtime/oci/rules.h"

// Gives the messages that list them, or none if they do nothing that the Sentry must. Fails with a
// finding if the Sentry could not take them all.
MUST_USE long nftables_read(struct rules_finding *finding, struct text *listing);
