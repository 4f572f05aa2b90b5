// Bridges.
//
// Linux: there is no spanning tree, VLAN filtering or multicast snooping. A port forwards as soon
// as
//        it has a carrier, and multicast is flooded.
#pragma once

#include "net/link/frame.h"

enum { BRIDGE_OPTIONS = IFLA_BR_NF_CALL_ARPTABLES + 1, STATIONS_MAX = 8192 };

// Where a hardware address was last seen.
struct station {
	struct hash_node hash_node;
	struct list_node node;
	uint8_t mac[ETH_ALEN];
	struct interface *port; // the bridge, for its own address
	// Only the first kind expires. A local one is a port's or the bridge's own address, and a
	// permanent one is taken for such.
	enum { STATION_LEARNT, STATION_STATIC, STATION_PERMANENT, STATION_LOCAL } kind;
	int64_t seen_at;
};

struct bridge {
	struct ethernet ethernet;
	uint32_t options[BRIDGE_OPTIONS]; // by IFLA_BR_
	struct hash_table stations;
	struct list learnt, fixed; // of station.node; the first is by age
};

// An option of a bridge or of a port. One that we lack can only be set to its first value.
struct bridge_option {
	const char *name; // in sysfs; NULL ends a list
	uint16_t type;
	uint8_t size;
	uint32_t first;
	bool is_lacking;
};
extern const struct bridge_option bridge_options[], bridge_port_options[];

// NULL if it is something else.
struct bridge *bridge_of(const struct interface *interface);
MUST_USE long bridge_new(struct net_ns *ns, struct interface **out);
// The port leaves any other bridge.
MUST_USE long bridge_add_port(struct interface *master, struct interface *port);
// The same for a snapshot: neither is told.
MUST_USE long bridge_link_port(struct interface *master, struct interface *port);

static inline bool bridge_port_forwards(const struct interface *port)
{
	return interface_is_running(port) && (port->master->flags & IFF_UP);
}

// Takes a frame that has arrived on a port.
void bridge_receive(struct packet *frame);
// `values` is a bridge's or a port's.
MUST_USE long bridge_option_set(const struct bridge_option *option, uint32_t *values,
				uint32_t value);

// NULL once it has expired.
struct station *station_find(struct bridge *bridge, const uint8_t *mac);
bool station_has_expired(const struct bridge *bridge, const struct station *station);
// Replaces any other with that address.
MUST_USE long station_set(struct bridge *bridge, const uint8_t *mac, struct interface *port,
			  int kind);
void station_forget(struct bridge *bridge, struct station *station);
