// The requests that `picket do` makes beyond those of a container: layers, and what the guest did.
#pragma once

#include "sentry/boot/container.h"
#include "sentry/boot/tether.h"

// For TETHER_LAYER, TETHER_WATCH, TETHER_DEBRIEF and TETHER_LIST. Logs the cause of a failure.
MUST_USE long observe_obey(struct container *container, hostfd tether,
			   const struct tether_message *message, hostfd *passed);
