// Interfaces that the runtime hands over.
#pragma once

#include "sentry/boot/container.h"

// Takes `packets`, the interface's packet socket.
MUST_USE long container_add_link(struct container *container, const struct link_spec *spec,
				 hostfd packets);
