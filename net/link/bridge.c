// A bridge learns on which port each sender is, and floods a frame whose receiver it does not know.
// It is itself an Ethernet, by which its host takes part.
//
// With bridge-nf-call-iptables, an IP packet that crosses the bridge passes netfilter's hooks as if
// it were forwarded from the bridge to the bridge. One that NAT gives another destination is
// routed instead.
#include "net/link/bridge.h"

#define CENTISECOND (10 * MILLISECOND)

const struct bridge_option bridge_options[] = {
	{ "forward_delay", IFLA_BR_FORWARD_DELAY, 4, 1500 },
	{ "hello_time", IFLA_BR_HELLO_TIME, 4, 200 },
	{ "max_age", IFLA_BR_MAX_AGE, 4, 2000 },
	{ "ageing_time", IFLA_BR_AGEING_TIME, 4, 30000 },
	{ "stp_state", IFLA_BR_STP_STATE, 4, 0, true },
	{ "priority", IFLA_BR_PRIORITY, 2, 32768 },
	{ "vlan_filtering", IFLA_BR_VLAN_FILTERING, 1, 0, true },
	{ "group_fwd_mask", IFLA_BR_GROUP_FWD_MASK, 2 },
	{ "multicast_snooping", IFLA_BR_MCAST_SNOOPING, 1, 1 },
	{ "nf_call_iptables", IFLA_BR_NF_CALL_IPTABLES, 1 },
	{ "nf_call_ip6tables", IFLA_BR_NF_CALL_IP6TABLES, 1 },
	{ "nf_call_arptables", IFLA_BR_NF_CALL_ARPTABLES, 1 },
	{ NULL },
};

const struct bridge_option bridge_port_options[] = {
	{ "priority", IFLA_BRPORT_PRIORITY, 2, 32 },
	{ "path_cost", IFLA_BRPORT_COST, 4, 2 },
	{ "hairpin_mode", IFLA_BRPORT_MODE, 1 },
	{ "bpdu_guard", IFLA_BRPORT_GUARD, 1 },
	{ "root_block", IFLA_BRPORT_PROTECT, 1 },
	{ "multicast_fast_leave", IFLA_BRPORT_FAST_LEAVE, 1 },
	{ "learning", IFLA_BRPORT_LEARNING, 1, 1 },
	{ "unicast_flood", IFLA_BRPORT_UNICAST_FLOOD, 1, 1 },
	{ "multicast_flood", IFLA_BRPORT_MCAST_FLOOD, 1, 1 },
	{ "broadcast_flood", IFLA_BRPORT_BCAST_FLOOD, 1, 1 },
	{ "proxyarp", IFLA_BRPORT_PROXYARP, 1, 0, true },
	{ "isolated", IFLA_BRPORT_ISOLATED, 1 },
	{ NULL },
};

long bridge_option_set(const struct bridge_option *option, uint32_t *values, uint32_t value)
{
	if (option->is_lacking && value != option->first)
		return -EOPNOTSUPP;
	values[option->type] = option->size == 1   ? value != 0
			       : option->size == 2 ? (uint16_t)value
						   : value;
	return 0;
}

static void reset_options(const struct bridge_option *option, uint32_t *values)
{
	for (; option->name; option++)
		values[option->type] = option->first;
}

static uint32_t port_option(struct interface *port, int type)
{
	return ethernet_of(port)->port_options[type];
}

static uint64_t hash_of(const uint8_t *mac)
{
	return hash_bytes(mac, ETH_ALEN, 0);
}

static struct list *list_of(struct bridge *bridge, const struct station *station)
{
	return station->kind == STATION_LEARNT ? &bridge->learnt : &bridge->fixed;
}

void station_forget(struct bridge *bridge, struct station *station)
{
	hash_remove(&bridge->stations, &station->hash_node);
	list_remove(list_of(bridge, station), &station->node);
	mem_free(station);
}

bool station_has_expired(const struct bridge *bridge, const struct station *station)
{
	return station->kind == STATION_LEARNT &&
	       bridge->ethernet.interface.ns->now - station->seen_at >=
		       bridge->options[IFLA_BR_AGEING_TIME] * CENTISECOND;
}

static struct station *find_any(struct bridge *bridge, const uint8_t *mac)
{
	HASH_FOR_EACH(station, &bridge->stations, hash_of(mac), struct station, hash_node)
		if (!memcmp(station->mac, mac, ETH_ALEN))
			return station;
	return NULL;
}

struct station *station_find(struct bridge *bridge, const uint8_t *mac)
{
	struct station *station = find_any(bridge, mac);
	return station && !station_has_expired(bridge, station) ? station : NULL;
}

// At the limit, the one that has been silent longest gives way.
long station_set(struct bridge *bridge, const uint8_t *mac, struct interface *port, int kind)
{
	struct station *station = find_any(bridge, mac);
	if (station) {
		list_remove(list_of(bridge, station), &station->node);
	} else {
		if (bridge->stations.count >= STATIONS_MAX && bridge->learnt.first)
			station_forget(bridge,
				       LIST_FIRST_ITEM(&bridge->learnt, struct station, node));
		if (bridge->stations.count >= STATIONS_MAX && kind != STATION_LOCAL)
			return -ENOSPC;
		if (!(station = NEW(port->ns->account, struct station)))
			return -ENOMEM;
		memcpy(station->mac, mac, ETH_ALEN);
		hash_insert(&bridge->stations, &station->hash_node, hash_of(mac));
	}
	station->port = port;
	station->kind = kind;
	station->seen_at = port->ns->now;
	list_append(list_of(bridge, station), &station->node);
	return 0;
}

// `from` is NULL for a frame of the bridge's own.
static void send_by(struct interface *port, struct interface *from, const struct packet *frame)
{
	bool is_barred = from && ((port == from && !port_option(port, IFLA_BRPORT_MODE)) ||
				  (port_option(port, IFLA_BRPORT_ISOLATED) &&
				   port_option(from, IFLA_BRPORT_ISOLATED)));
	if (!is_barred && interface_is_running(port))
		ethernet_send(port, frame);
}

struct crossing {
	struct bridge *bridge;
	struct interface *from;
};

static void send_out(void *context, struct packet *frame)
{
	static const uint8_t everyone[ETH_ALEN] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff };
	const struct crossing *crossing = context;
	const uint8_t *to = frame->link.to;
	struct station *station = to[0] & 1 ? NULL : station_find(crossing->bridge, to);
	if (station) {
		if (station->kind < STATION_PERMANENT)
			send_by(station->port, crossing->from, frame);
		return;
	}
	int permit = !(to[0] & 1)		      ? IFLA_BRPORT_UNICAST_FLOOD
		     : memcmp(to, everyone, ETH_ALEN) ? IFLA_BRPORT_MCAST_FLOOD
						      : IFLA_BRPORT_BCAST_FLOOD;
	LIST_FOR_EACH(port, &crossing->bridge->ethernet.interface.ports, struct interface,
		      port_node)
		if (port_option(port, permit) || !crossing->from)
			send_by(port, crossing->from, frame);
}

static void send_own(struct interface *interface, const struct packet *frame)
{
	struct packet copy = *frame;
	send_out(&(struct crossing){ bridge_of(interface) }, &copy);
}

static bool is_filtered(const struct bridge *bridge, const struct packet *frame)
{
	const struct net_ns *ns = bridge->ethernet.interface.ns;
	if (!ns->hooks)
		return false;
	if (frame->link.type == ETHERTYPE_IP)
		return ns->settings.bridge_filters_ipv4 ||
		       bridge->options[IFLA_BR_NF_CALL_IPTABLES];
	return frame->link.type == ETHERTYPE_IPV6 &&
	       (ns->settings.bridge_filters_ipv6 || bridge->options[IFLA_BR_NF_CALL_IP6TABLES]);
}

static long cross_filtered(struct crossing *crossing, struct packet *frame)
{
	struct interface *interface = &crossing->bridge->ethernet.interface;
	struct net_ns *ns = interface->ns;
	TRY(ip_parse_opaque(frame));
	OWNED(packet) whole = NULL;
	if ((frame->more_fragments || frame->fragment_offset) &&
	    !(frame = whole = ip_reassemble(ns, frame)))
		return 0;
	struct ip_address was_for = frame->destination;
	TRY(ip_filter(ns, HOOK_PREROUTING, frame, NULL));
	if (!ip_equal(frame->destination, was_for)) {
		ip_route_input(ns, frame);
		return 0;
	}
	struct egress egress = { interface, was_for, route_source(interface, was_for, was_for),
				 interface->mtu };
	TRY(ip_filter(ns, HOOK_FORWARD, frame, &egress));
	TRY(ip_filter(ns, HOOK_POSTROUTING, frame, &egress));
	if (whole && packet_wire_size(whole) > interface->mtu)
		return ip_fragment(ns, whole, interface->mtu, send_out, crossing);
	send_out(crossing, frame);
	return 0;
}

// 01:80:c2:00:00:0X is for the next bridge alone, but for spanning trees, which we take no part in.
static bool stays_on_link(const struct bridge *bridge, const uint8_t *to)
{
	static const uint8_t reserved[] = { 1, 0x80, 0xc2, 0, 0 };
	return !memcmp(to, reserved, sizeof reserved) && to[5] && to[5] < 16 &&
	       !(bridge->options[IFLA_BR_GROUP_FWD_MASK] & 1U << to[5]);
}

void bridge_receive(struct packet *frame)
{
	struct interface *port = frame->interface, *interface = port->master;
	struct bridge *bridge = bridge_of(interface);
	const uint8_t *from = frame->link.from, *to = frame->link.to;
	if (!(interface->flags & IFF_UP) || (from[0] & 1) || stays_on_link(bridge, to))
		return;
	const struct station *sender = find_any(bridge, from);
	if (port_option(port, IFLA_BRPORT_LEARNING) && (!sender || sender->kind == STATION_LEARNT))
		IGNORE(station_set(bridge, from, port, STATION_LEARNT));
	const struct station *receiver = station_find(bridge, to);
	bool is_local = receiver && receiver->kind >= STATION_PERMANENT;
	frame->interface = interface;
	if (!is_local) {
		struct packet copy = *frame;
		struct crossing crossing = { bridge, port };
		if (is_filtered(bridge, frame))
			IGNORE(cross_filtered(&crossing, &copy));
		else
			send_out(&crossing, &copy);
	}
	if (is_local)
		memcpy(frame->link.to, interface->mac, ETH_ALEN);
	if (is_local || (to[0] & 1) || (interface->flags & IFF_PROMISC) || interface->promiscuity)
		ethernet_receive(frame);
}

static void forget_stale(struct bridge *bridge, struct list *stations)
{
	struct interface *interface = &bridge->ethernet.interface;
	LIST_FOR_EACH(station, stations, struct station, node)
		if (station->kind == STATION_LOCAL ||
		    (station->port != interface && station->port->master != interface) ||
		    (station->kind == STATION_LEARNT && !interface_is_running(station->port)))
			station_forget(bridge, station);
}

// Unless the guest has chosen them, it takes the lowest address and MTU among its ports.
static void follow_ports(struct interface *interface)
{
	struct bridge *bridge = bridge_of(interface);
	forget_stale(bridge, &bridge->learnt);
	forget_stale(bridge, &bridge->fixed);
	const uint8_t *mac = NULL;
	unsigned mtu = interface->ports.first ? IP_LENGTH_MAX : ETHERNET_MTU;
	bool carrier = !interface->ports.first && !interface->carrier_changes;
	LIST_FOR_EACH(port, &interface->ports, struct interface, port_node) {
		mac = !mac || memcmp(port->mac, mac, ETH_ALEN) < 0 ? port->mac : mac;
		mtu = MIN(mtu, port->mtu);
		carrier |= interface_is_running(port);
		IGNORE(station_set(bridge, port->mac, port, STATION_LOCAL));
	}
	bool takes_mac = mac && !interface->mac_is_chosen && memcmp(mac, interface->mac, ETH_ALEN);
	bool takes_mtu = !interface->mtu_is_chosen && mtu != interface->mtu;
	if (takes_mac)
		memcpy(interface->mac, mac, ETH_ALEN);
	if (takes_mtu)
		interface->mtu = mtu;
	const struct station *own = find_any(bridge, interface->mac);
	if (!own || own->kind != STATION_LOCAL)
		IGNORE(station_set(bridge, interface->mac, interface, STATION_LOCAL));
	if (takes_mac || takes_mtu)
		interface->ns->protocols->link_changed(interface, true);
	interface_set_carrier(interface, carrier);
	ethernet_changed(interface);
}

static void release(struct interface *interface)
{
	struct bridge *bridge = bridge_of(interface);
	LIST_FOR_EACH(station, &bridge->fixed, struct station, node)
		station_forget(bridge, station);
	ethernet_release(interface);
}

static const struct link_ops bridge_ops = { "bridge", ETHERNET_OPS, .send_frame = send_own,
					    .changed = follow_ports, .release = release };

struct bridge *bridge_of(const struct interface *interface)
{
	return interface->ops == &bridge_ops
		       ? container_of(interface, struct bridge, ethernet.interface)
		       : NULL;
}

long bridge_new(struct net_ns *ns, struct interface **out)
{
	struct bridge *bridge = NEW(ns->account, struct bridge);
	if (!bridge)
		return -ENOMEM;
	ethernet_init(&bridge->ethernet, ns, &bridge_ops);
	reset_options(bridge_options, bridge->options);
	*out = &bridge->ethernet.interface;
	return 0;
}

// Ports are kept in order of number.
long bridge_link_port(struct interface *master, struct interface *port)
{
	if (!bridge_of(master) || interface_is_given(port))
		return -EOPNOTSUPP;
	if (!port->ops->send_frame)
		return -EINVAL;
	if (bridge_of(port))
		return -ELOOP;
	if (port->master == master)
		return 0;
	interface_leave_master(port);
	uint16_t number = 1;
	struct list_node *next = master->ports.first;
	for (; next &&
	       ethernet_of(container_of(next, struct interface, port_node))->port_number == number;
	     next = next->next)
		number++;
	ethernet_of(port)->port_number = number;
	reset_options(bridge_port_options, ethernet_of(port)->port_options);
	list_insert(&master->ports, next, &port->port_node);
	port->master = master;
	return station_set(bridge_of(master), master->mac, master, STATION_LOCAL)
		       ?: station_set(bridge_of(master), port->mac, port, STATION_LOCAL);
}

long bridge_add_port(struct interface *master, struct interface *port)
{
	long result = bridge_link_port(master, port);
	if (port->master == master)
		interface_changed(port);
	return result;
}
