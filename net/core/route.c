// Routes, and what is known of path MTUs. One list holds the routes of all tables, the best first.
// The routes to this host's own addresses are not in it, since they follow from the addresses.
#include "net/core/route.h"

#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>

#include "base/netlink.h"

enum { PATH_MTUS = 64, IPV4_PATH_MTU_MIN = 552 };
#define PATH_MTU_LIFE (600 * SECOND)

struct path_mtus {
	struct path_mtu {
		struct ip_address destination;
		unsigned mtu;
		int64_t expires_at;
	} entries[PATH_MTUS];
};

static bool route_leads_to(const struct route *route, struct ip_address destination, int device)
{
	return ip_in_network(destination, route->destination, route->prefix) &&
	       (route->refusal || (route->interface->flags & IFF_UP)) &&
	       (!device || route->interface->index == device);
}

static const struct route *best_route(const struct net_ns *ns, uint32_t table,
				      struct ip_address destination, int device)
{
	LIST_FOR_EACH(route, &ns->routes, struct route, node)
		if (route->table == table && route_leads_to(route, destination, device))
			return route;
	return NULL;
}

struct interface *route_find_gateway(const struct net_ns *ns, const struct route *route)
{
	int device = route->interface ? route->interface->index : 0;
	LIST_FOR_EACH(other, &ns->routes, struct route, node)
		if ((other->table == route->table || other->table == MAIN_TABLE) &&
		    !other->refusal && ip_is_any(other->gateway) &&
		    route_leads_to(other, route->gateway, device))
			return other->interface;
	const struct interface_address *own = address_owner(ns, route->gateway);
	return own && ip_is_v4(route->gateway) ? route->interface ?: own->interface : NULL;
}

long route_add(struct net_ns *ns, const struct route *route)
{
	if (route->prefix > ip_size(route->destination) * 8 ||
	    !ip_equal(route->destination, ip_network(route->destination, route->prefix)))
		return -EINVAL;
	struct interface *interface = route->refusal ? ns->loopback : route->interface;
	if (!interface && ip_is_any(route->gateway))
		return -ENODEV;
	if (!interface && !(interface = route_find_gateway(ns, route)))
		return ip_is_v4(route->gateway) ? -ENETUNREACH : -EHOSTUNREACH;
	if (interface->conf[CONF6_disable_ipv6] && !route->refusal && !ip_is_v4(route->destination))
		return -EACCES;
	if (ns->route_count == ROUTES_MAX)
		return -ENOSPC;
	struct route *added = mem_dup(ns->account, route, sizeof *route);
	if (!added)
		return -ENOMEM;
	added->node = (struct list_node){ 0 };
	added->interface = interface;
	struct list_node *next = NULL;
	LIST_FOR_EACH(other, &ns->routes, struct route, node)
		if (!next && (other->prefix < route->prefix ||
			      (other->prefix == route->prefix && other->metric > route->metric)))
			next = &other->node;
	list_insert(&ns->routes, next, &added->node);
	ns->route_count++;
	ns->protocols->route_changed(added, true);
	return 0;
}

void route_remove(struct net_ns *ns, struct route *route)
{
	list_remove(&ns->routes, &route->node);
	ns->route_count--;
	ns->protocols->route_changed(route, false);
	mem_free(route);
}

void routes_remove(struct interface *interface, int family)
{
	LIST_FOR_EACH(route, &interface->ns->routes, struct route, node)
		if (route->interface == interface &&
		    (family == AF_UNSPEC ||
		     (!route->refusal && ip_family(route->destination) == family)))
			route_remove(interface->ns, route);
}

// Prefers the right scope, then the outgoing interface, then the next hop's network.
struct ip_address route_source(const struct interface *interface, struct ip_address next_hop,
			       struct ip_address destination)
{
	struct ip_address best = ip_any(ip_is_v4(destination));
	int best_score = -1;
	LIST_FOR_EACH(entry, &interface->ns->addresses, struct interface_address, node) {
		bool here = entry->interface == interface;
		if (ip_is_v4(entry->address) != ip_is_v4(destination) || entry->is_secondary ||
		    (!here && (entry->scope == RT_SCOPE_HOST || ip_needs_scope(entry->address))))
			continue;
		int score = 4 * (ip_needs_scope(entry->address) == ip_needs_scope(destination)) +
			    2 * here + ip_in_network(next_hop, entry->peer, entry->prefix);
		if (score > best_score) {
			best_score = score;
			best = entry->address;
		}
	}
	return best;
}

static struct path_mtu *path_mtu_slot(const struct net_ns *ns, struct ip_address destination)
{
	return &ns->path_mtus->entries[hash_bytes(&destination, sizeof destination, 0) % PATH_MTUS];
}

static unsigned path_mtu(const struct net_ns *ns, struct ip_address destination)
{
	const struct path_mtu *known = ns->path_mtus ? path_mtu_slot(ns, destination) : NULL;
	return known && ip_equal(known->destination, destination) && ns->now < known->expires_at
		       ? known->mtu
		       : LOOPBACK_MTU;
}

void route_lower_mtu(struct net_ns *ns, struct ip_address destination, unsigned mtu)
{
	mtu = MAX(mtu, ip_is_v4(destination) ? (unsigned)IPV4_PATH_MTU_MIN : IPV6_MTU_MIN);
	if (!ns->path_mtus)
		ns->path_mtus = NEW(ns->account, struct path_mtus);
	if (ns->path_mtus && mtu < path_mtu(ns, destination))
		*path_mtu_slot(ns, destination) =
			(struct path_mtu){ destination, mtu, ns->now + PATH_MTU_LIFE };
}

static long error_of(uint8_t refusal)
{
	switch (refusal) {
	case RTN_BLACKHOLE:
		return -EINVAL;
	case RTN_UNREACHABLE:
		return -EHOSTUNREACH;
	case RTN_PROHIBIT:
		return -EACCES;
	default:
		return -ENETUNREACH;
	}
}

// Gives the table's route, or NULL. One that follows from an address is made in `own`.
static const struct route *look_up(const struct net_ns *ns, uint32_t table,
				   const struct route_key *key, struct route *own)
{
	struct ip_address to = key->destination;
	const struct interface_address *local =
		table == RT_TABLE_LOCAL ? address_owner(ns, to) : NULL;
	// A route to one address takes it out of the loopback's network.
	const struct route *route = local && !ip_equal(local->address, to)
					    ? best_route(ns, MAIN_TABLE, to, key->device)
					    : NULL;
	if (local && !(route && route->prefix == 32)) {
		own->source = local->address;
		return own;
	}
	route = best_route(ns, table, to, key->device);
	return route && route->refusal != RTN_THROW ? route : NULL;
}

// *out is NULL if no table has a route.
static long choose_route(const struct net_ns *ns, const struct route_key *key, struct route *own,
			 const struct route **out)
{
	*out = NULL;
	if (!ns->has_rules) {
		*out = look_up(ns, RT_TABLE_LOCAL, key, own)
			       ?: look_up(ns, MAIN_TABLE, key, own)
					  ?: look_up(ns, RT_TABLE_DEFAULT, key, own);
		return 0;
	}
	uint32_t from = 0;
	LIST_FOR_EACH(rule, &ns->route_rules, struct route_rule, node) {
		if (rule->priority < from || rule->action == FR_ACT_NOP ||
		    !route_rule_matches(ns, rule, key))
			continue;
		if (rule->action == FR_ACT_GOTO) {
			from = rule->table;
			continue;
		}
		if (rule->action != FR_ACT_TO_TBL) // which are numbered as the types of routes
			return rule->action == FR_ACT_UNREACHABLE ? -ENETUNREACH
								  : error_of(rule->action);
		const struct route *route = look_up(ns, rule->table, key, own);
		if (route && (int32_t)route->prefix > rule->suppressed_prefix) {
			*out = route;
			break;
		}
	}
	return 0;
}

long route_find_for(struct net_ns *ns, const struct route_key *key, struct egress *out)
{
	struct ip_address to = key->destination;
	*out = (struct egress){ .next_hop = to, .broadcast = address_is_broadcast(ns, to) };
	bool to_group = out->broadcast || ip_is_multicast(to);
	struct route own = { .prefix = 128, .table = RT_TABLE_LOCAL, .is_local = true };
	const struct route *route;
	TRY(choose_route(ns, key, &own, &route));
	if (route && route->refusal)
		return error_of(route->refusal);
	if (route) {
		out->interface = route->is_local ? ns->loopback : route->interface;
		out->source = route->is_local && ip_is_any(route->source) ? to : route->source;
		out->table = route->table;
		out->is_local = route->is_local;
		if (!to_group && !ip_is_any(route->gateway))
			out->next_hop = route->gateway;
	} else if (key->device && (to_group || ip_is_v4(to))) {
		out->interface = interface_by_index(ns, key->device);
	}
	// What has arrived is delivered even while the loopback is down.
	if (!out->interface ||
	    !((out->interface->flags & IFF_UP) || (out->is_local && key->incoming)))
		return -ENETUNREACH;
	if (ip_is_any(out->source))
		out->source = route_source(out->interface, out->next_hop, to);
	out->mtu = MIN(out->interface->mtu, key->incoming ? LOOPBACK_MTU : path_mtu(ns, to));
	if (route && route->mtu)
		out->mtu = MIN(out->mtu, MAX(route->mtu, (uint32_t)IPV4_MTU_MIN));
	return 0;
}
