// Interfaces that the runtime hands over.
#pragma once

#include "sentry/boot/container.h"

// Takes `packets`, which is the packet socket of a new interface and otherwise HOSTFD_NONE. Does
// nothing to a container that has stopped.
MUST_USE long container_change_link(struct container *container, const struct link_spec *spec,
				    hostfd packets);
// For one that has stopped. A member's packet sockets would keep the host's namespace for as long
// as the Sentry runs.
void container_remove_links(struct container *container, struct net_ns *ns);
