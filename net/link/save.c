#include "net/link/save.h"

#include <linux/rtnetlink.h>

#include "net/core/nsid.h"
#include "net/core/save.h"
#include "net/core/settings.h"
#include "net/link/bridge.h"
#include "net/link/tun.h"
#include "net/link/virtual.h"

// A list has a flag before each item, and one after them. A save writes the items with this, and
// then the last flag by the loop in which a load reads them all.
#define ITEM(s, coded) (snapshot_flag(s, true) < 0 ? -ENOMEM : (coded))

static long code_name(struct snapshot *s, char *name, size_t size)
{
	const char *text = name;
	TRY(snapshot_string(s, &text, size - 1));
	if (s->loading)
		strncpy(name, text, size);
	return 0;
}

// Version 1 had only the loopback.
static long code_reference(struct snapshot *s, struct net_ns *ns, struct interface **interface)
{
	int index = *interface ? (*interface)->index : LOOPBACK_INDEX;
	TRY(s->version < 2 ? 0 : SNAP(s, index));
	*interface = interface_by_index(ns, index);
	return SNAP_CHECK(s, *interface && !interface_is_given(*interface));
}

// As what is left of it.
static long code_time(struct snapshot *s, const struct net_ns *ns, int64_t *time)
{
	int64_t left = *time == NEVER ? -1 : MAX(*time - ns->now, 0);
	TRY(SNAP(s, left) ?: SNAP_CHECK(s, left <= UINT32_MAX * SECOND));
	*time = left < 0 ? NEVER : ns->now + left;
	return 0;
}

static long code_options(struct snapshot *s, const struct bridge_option *options, uint32_t *values)
{
	for (size_t i = 0; TRY(snapshot_flag(s, !s->loading && options[i].name)); i++) {
		const struct bridge_option *option = s->loading ? options : &options[i];
		uint16_t type = option->type;
		uint32_t value = values[type];
		TRY(SNAP(s, type, value));
		while (option->name && option->type != type)
			option++;
		TRY(SNAP_CHECK(s, option->name && !bridge_option_set(option, values, value)));
	}
	return 0;
}

// It is given its state directly, so that it makes no address or route by itself.
static long code_link(struct snapshot *s, struct net_ns *ns, struct interface *link)
{
	const char *kind = link ? link->ops->kind : NULL;
	uint16_t tun_flags = link && tun_of(link) ? tun_of(link)->flags : 0;
	char name[IFNAMSIZ] = "";
	int index = link ? link->index : 0;
	if (link)
		strcpy(name, link->name);
	TRY(snapshot_string(s, &kind, IFNAMSIZ) ?: code_name(s, name, sizeof name));
	TRY(SNAP(s, index, tun_flags));
	if (s->loading)
		TRY(SNAP_CHECK(s, !(tun_flags ? tun_new(ns, tun_flags, &link)
					      : link_new(ns, kind, &link)) &&
					  index && !link_register(link, ns, name, index)));
	unsigned flags = link->flags;
	TRY(code_name(s, link->alias, sizeof link->alias));
	TRY(snapshot_bytes(s, link->mac, ETH_ALEN));
	TRY(SNAP(s, flags, link->mtu, link->mac_is_chosen, link->mtu_is_chosen, link->queue_length,
		 link->group, link->carrier, link->carrier_changes, link->segments));
	TRY(SNAP(s, link->received.packets, link->received.bytes, link->received.dropped,
		 link->sent.packets, link->sent.bytes, link->sent.dropped));
	TRY(SNAP_CHECK(s, link->mtu >= IPV4_MTU_MIN && link->mtu <= link->mtu_max &&
				  !(flags & ~UINT16_MAX) &&
				  !(flags & (IFF_LOOPBACK | IFF_RUNNING))));
	link->flags = flags;
	struct tun *tun = tun_of(link);
	if (!tun)
		return bridge_of(link) ? code_options(s, bridge_options, bridge_of(link)->options)
				       : 0;
	TRY(SNAP(s, tun->owner, tun->group, tun->offload_size));
	return SNAP_CHECK(s, !link->segments && tun->offload_size >= TUN_OFFLOAD_SIZE_MIN &&
				     tun->offload_size <= TUN_OFFLOAD_SIZE_MAX);
}

static long code_port(struct snapshot *s, struct net_ns *ns, struct interface *port)
{
	struct interface *master = port ? port->master : NULL;
	TRY(code_reference(s, ns, &port) ?: code_reference(s, ns, &master));
	TRY(SNAP_CHECK(s, !s->loading || !bridge_link_port(master, port)));
	return code_options(s, bridge_port_options, ethernet_of(port)->port_options);
}

static long code_station(struct snapshot *s, struct net_ns *ns, struct station station)
{
	bool is_static = station.kind == STATION_STATIC;
	TRY(code_reference(s, ns, &station.port) ?: snapshot_bytes(s, station.mac, ETH_ALEN));
	TRY(SNAP(s, is_static));
	struct bridge *bridge = bridge_of(station.port->master ?: station.port);
	return SNAP_CHECK(
		s, !s->loading || (bridge && (station.port->master || !is_static) &&
				   !station_set(bridge, station.mac, station.port,
						is_static ? STATION_STATIC : STATION_PERMANENT)));
}

static long code_neighbour(struct snapshot *s, struct net_ns *ns, struct neighbour neighbour)
{
	struct interface *interface = neighbour.ethernet ? &neighbour.ethernet->interface : NULL;
	TRY(code_reference(s, ns, &interface) ?: snapshot_ip(s, &neighbour.address));
	TRY(snapshot_bytes(s, neighbour.mac, ETH_ALEN));
	return SNAP_CHECK(s,
			  !s->loading || (interface->ops->send_frame &&
					  !neighbour_set(ethernet_of(interface), neighbour.address,
							 neighbour.mac, NEVER)));
}

static long code_address(struct snapshot *s, struct net_ns *ns, struct interface_address entry)
{
	TRY(code_reference(s, ns, &entry.interface));
	TRY(snapshot_ip(s, &entry.address) ?: SNAP(s, entry.prefix));
	if (s->version < 2) {
		entry = address_of_interface(entry.interface, entry.address, entry.prefix);
	} else {
		TRY(snapshot_ip(s, &entry.peer) ?: snapshot_ip(s, &entry.broadcast));
		TRY(code_name(s, entry.label, sizeof entry.label));
		TRY(SNAP(s, entry.scope, entry.flags));
		TRY(code_time(s, ns, &entry.preferred_until)
			    ?: code_time(s, ns, &entry.valid_until));
	}
	if (s->version >= 3)
		TRY(SNAP(s, entry.protocol));
	return SNAP_CHECK(s, !s->loading || !address_insert(&entry, false));
}

static long code_route(struct snapshot *s, struct net_ns *ns, struct route route)
{
	TRY(code_reference(s, ns, &route.interface));
	TRY(snapshot_ip(s, &route.destination));
	TRY(snapshot_ip(s, &route.gateway));
	TRY(snapshot_ip(s, &route.source));
	TRY(SNAP(s, route.prefix, route.metric, route.table, route.refusal));
	if (s->version >= 2)
		TRY(SNAP(s, route.mtu, route.is_local, route.is_on_link, route.protocol,
			 route.scope));
	bool v4 = ip_is_v4(route.destination);
	TRY(SNAP_CHECK(s, (ip_is_any(route.gateway) || ip_is_v4(route.gateway) == v4) &&
				  (ip_is_any(route.source) || ip_is_v4(route.source) == v4) &&
				  route.refusal <= RTN_THROW));
	return SNAP_CHECK(s, !s->loading || !route_add(ns, &route));
}

static long code_rule(struct snapshot *s, struct net_ns *ns, struct route_rule rule)
{
	TRY(snapshot_ip(s, &rule.source) ?: snapshot_ip(s, &rule.destination));
	TRY(code_name(s, rule.incoming, IFNAMSIZ) ?: code_name(s, rule.outgoing, IFNAMSIZ));
	TRY(SNAP(s, rule.action, rule.origin, rule.priority, rule.table, rule.suppressed_prefix,
		 rule.inverts, rule.source_prefix, rule.destination_prefix));
	TRY(SNAP(s, rule.mark, rule.mark_mask, rule.first_uid, rule.last_uid, rule.protocol));
	return SNAP_CHECK(s, !s->loading || !route_rule_add(ns, &rule));
}

static long code_rules(struct snapshot *s, struct net_ns *ns)
{
	if (!TRY(snapshot_flag(s, ns->has_rules)))
		return 0;
	ns->has_rules = true;
	LIST_FOR_EACH(rule, &ns->route_rules, struct route_rule, node)
		if (!rule->of_host && s->loading)
			route_rule_remove(ns, rule);
		else if (!rule->of_host)
			TRY(ITEM(s, code_rule(s, ns, *rule)));
	while (TRY(snapshot_flag(s, false)))
		TRY(code_rule(s, ns, (struct route_rule){ 0 }));
	return 0;
}

static long code_links(struct snapshot *s, struct net_ns *ns)
{
	struct list none = { 0 }, *links = s->loading ? &none : &ns->interfaces;
	LIST_FOR_EACH(link, links, struct interface, node)
		TRY(link->ops->kind ? ITEM(s, code_link(s, ns, link)) : 0);
	while (TRY(snapshot_flag(s, false)))
		TRY(code_link(s, ns, NULL));
	LIST_FOR_EACH(link, links, struct interface, node)
		LIST_FOR_EACH(port, &link->ports, struct interface, port_node)
			TRY(ITEM(s, code_port(s, ns, port)));
	while (TRY(snapshot_flag(s, false)))
		TRY(code_port(s, ns, NULL));
	LIST_FOR_EACH(link, links, struct interface, node)
		LIST_FOR_EACH(station, bridge_of(link) ? &bridge_of(link)->fixed : &none,
			      struct station, node)
			TRY(station->kind == STATION_LOCAL
				    ? 0
				    : ITEM(s, code_station(s, ns, *station)));
	while (TRY(snapshot_flag(s, false)))
		TRY(code_station(s, ns, (struct station){ .port = NULL }));
	LIST_FOR_EACH(neighbour, s->loading ? &none : &ns->neighbours, struct neighbour, all_node)
		if (neighbour->is_permanent && neighbour->ethernet->interface.ops->kind)
			TRY(ITEM(s, code_neighbour(s, ns, *neighbour)));
	while (TRY(snapshot_flag(s, false)))
		TRY(code_neighbour(s, ns, (struct neighbour){ .ethernet = NULL }));
	return SNAP(s, ns->last_index) ?: SNAP_CHECK(s, ns->last_index >= 0);
}

// One for an interface that was given, and is not now, is passed over.
static long code_conf(struct snapshot *s, struct net_ns *ns, int index, long conf)
{
	const char *name = conf_rows[conf].name;
	int value = s->loading ? 0 : net_conf_of(ns, index)[conf];
	TRY(SNAP(s, index, value) ?: snapshot_string(s, &name, ALIAS_SIZE));
	conf = net_conf_find(name);
	TRY(SNAP_CHECK(s, conf >= 0 && value >= 0 && value <= conf_rows[conf].most));
	struct interface *interface = interface_by_index(ns, index);
	if (s->loading && interface && !interface->ops->kind)
		return net_conf_set(ns, index, (enum conf)conf, value);
	if (net_conf_of(ns, index))
		net_conf_of(ns, index)[conf] = value;
	return 0;
}

// Those that may not be what a load has made them by then.
static long save_confs(struct snapshot *s, struct net_ns *ns, int index)
{
	for (long conf = 0; conf < CONFS; conf++) {
		int value = net_conf_of(ns, index)[conf];
		if (value != conf_rows[conf].first || value != ns->settings.conf_of_all[conf])
			TRY(ITEM(s, code_conf(s, ns, index, conf)));
	}
	return 0;
}

static long code_confs(struct snapshot *s, struct net_ns *ns)
{
	if (!s->loading) {
		TRY(save_confs(s, ns, CONF_OF_ALL) ?: save_confs(s, ns, CONF_OF_NEW));
		LIST_FOR_EACH(interface, &ns->interfaces, struct interface, node)
			TRY(save_confs(s, ns, interface->index));
	}
	while (TRY(snapshot_flag(s, false)))
		TRY(code_conf(s, ns, 0, 0));
	return 0;
}

static long code_changes(struct snapshot *s, struct net_ns *ns)
{
	struct interface *lo = ns->loopback;
	bool is_up = lo->flags & IFF_UP;
	unsigned mtu = lo->mtu;
	TRY(SNAP(s, is_up, mtu));
	TRY(SNAP_CHECK(s, !interface_set_up(lo, is_up) && !interface_set_mtu(lo, mtu)));
	if (s->version >= 2)
		TRY(code_links(s, ns) ?: code_rules(s, ns) ?: code_confs(s, ns));
	while (s->loading && address_first(lo, AF_UNSPEC))
		address_remove(address_first(lo, AF_UNSPEC));
	LIST_FOR_EACH(entry, &ns->addresses, struct interface_address, node)
		if (!s->loading && !interface_is_given(entry->interface))
			TRY(ITEM(s, code_address(s, ns, *entry)));
	while (TRY(snapshot_flag(s, false)))
		TRY(code_address(s, ns, (struct interface_address){ .interface = NULL }));
	LIST_FOR_EACH(route, &ns->routes, struct route, node)
		if (!s->loading && !route->of_host && !interface_is_given(route->interface))
			TRY(ITEM(s, code_route(s, ns, *route)));
	while (TRY(snapshot_flag(s, false)))
		TRY(code_route(s, ns, (struct route){ .protocol = RTPROT_BOOT }));
	return 0;
}

long links_snapshot(struct snapshot *s, struct net_ns *ns)
{
	if (ns->differs_from_host)
		return snapshot_refuse(s, "a program has changed an interface that the sandbox was "
					  "given, or its addresses or routes");
	TRY(SNAP(s, ns->is_reconfigured));
	if (ns->is_reconfigured)
		return code_changes(s, ns);
	return s->version < 2 ? 0 : code_confs(s, ns);
}

// A veth, or a number for a namespace.
struct peer {
	int own, other; // the indexes of the two ends; or the number, and 0
	struct net_ns *ns;
};

static struct peer next_veth(struct net_ns *ns, long from)
{
	GUARD(&net_mutex);
	const struct interface *link = interface_next(ns, from);
	while (link && !link->peer)
		link = interface_next(ns, link->index + 1L);
	return link ? (struct peer){ link->index, link->peer->index, link->peer->ns }
		    : (struct peer){ 0 };
}

static struct peer next_id(struct net_ns *ns, long from)
{
	GUARD(&net_mutex);
	LIST_FOR_EACH(entry, &ns->ids, struct net_ns_id, node)
		if (entry->id >= from)
			return (struct peer){ entry->id, 0, entry->peer };
	return (struct peer){ 0 };
}

// Of a veth's two ends, the one that is loaded later finds the other.
static bool join(struct net_ns *ns, struct peer peer)
{
	NET_GUARD(ns);
	if (!peer.other) {
		// Loading may have given the namespace a number, and that number to another.
		LIST_FOR_EACH(entry, &ns->ids, struct net_ns_id, node)
			if (entry->id == peer.own || entry->peer == peer.ns)
				nsid_remove(entry);
		return peer.own >= 0 && nsid_assign(ns, peer.ns, peer.own) >= 0;
	}
	struct interface *own = interface_by_index(ns, peer.own);
	struct interface *other = interface_by_index(peer.ns, peer.other);
	if (!own || !link_is_veth(own) || own == other)
		return false;
	if (other && link_is_veth(other) && !own->peer && !other->peer)
		veth_pair(own, other);
	return true;
}

long links_snapshot_peers(struct snapshot *s, struct net_ns *ns, const struct snapshot_kind *kind)
{
	for (int list = 0; list < 2 && s->version >= 2; list++)
		for (long from = 0;;) {
			struct peer peer = (list ? next_id : next_veth)(ns, from);
			if (!TRY(snapshot_flag(s, peer.ns)))
				break;
			TRY(SNAP(s, peer.own, peer.other)
				    ?: snapshot_object(s, kind, &peer.ns, NULL));
			TRY(SNAP_CHECK(s, !s->loading || join(ns, peer)));
			from = peer.own + 1L;
		}
	return 0;
}
