// Interfaces that the runtime hands over.
#pragma once

#include "sentry/boot/container.h"

// Takes `packets`, which is the packet socket of a new interface and otherwise HOSTFD_NONE. Does
// nothing to a container that has stopped.
MUST_USE long container_change_link(struct container *container, const struct link_spec *spec,
				    hostfd packets);
