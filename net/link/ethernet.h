// An Ethernet interface on a host's AF_PACKET socket.
#pragma once

#include "base/filter.h"
#include "base/host.h"
#include "net/core/interface.h"

struct ethernet_spec {
	int index; // the host's, which it keeps unless the guest has used that number or its name
	char name[IFNAMSIZ];
	uint8_t mac[ETH_ALEN];
	unsigned mtu;
};

// Takes `packets`, a non-blocking SOCK_RAW socket with PACKET_VNET_HDR that is bound to the host's
// interface. The new interface is up, with no address. The namespace then lasts as long as the
// Sentry. Hold no lock.
MUST_USE long ethernet_attach(struct net_ns *ns, hostfd packets, const struct ethernet_spec *spec,
			      struct interface **out);
// Removes an interface that ethernet_attach made, and closes its socket. Hold no lock.
void ethernet_detach(struct interface *interface);

extern const struct filter_rule ethernet_rules[];
