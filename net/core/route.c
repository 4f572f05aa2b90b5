// Routes, the rules that choose among their tables, and what is known of path MTUs. One list holds
// the routes of all tables, the best first.
#include "base/netlink.h"
#include "net/core/interface.h"

#include <linux/rtnetlink.h>

enum { PATH_MTUS = 64, IPV4_PATH_MTU_MIN = 552 };
#define PATH_MTU_LIFE (600 * SECOND)

struct path_mtus {
	struct path_mtu {
		struct ip_address destination;
		unsigned mtu;
		int64_t expires_at;
	} entries[PATH_MTUS];
};

static const struct route *best_route(const struct net_ns *ns, uint32_t table,
				      struct ip_address destination, int device)
{
	LIST_FOR_EACH(route, &ns->routes, struct route, node)
		if (route->table == table &&
		    (route->refusal || (route->interface->flags & IFF_UP)) &&
		    (!device || route->interface->index == device) &&
		    ip_in_network(destination, route->destination, route->prefix))
			return route;
	return NULL;
}

static const struct route *choose_route(const struct net_ns *ns, struct ip_address source,
					struct ip_address destination, int device)
{
	if (ip_is_any(source))
		source = ip_any(ip_is_v4(destination));
	LIST_FOR_EACH(rule, &ns->route_rules, struct route_rule, node) {
		if (!ip_in_network(source, rule->source, rule->source_prefix) ||
		    !ip_in_network(destination, rule->destination, rule->destination_prefix))
			continue;
		const struct route *route = best_route(ns, rule->table, destination, device);
		if (route && route->refusal != RTN_THROW)
			return route;
	}
	return best_route(ns, 0, destination, device);
}

long route_rule_change(struct net_ns *ns, const struct route_rule *rule, bool adds)
{
	struct list_node *next = NULL;
	LIST_FOR_EACH(other, &ns->route_rules, struct route_rule, node) {
		if (!next && other->priority > rule->priority)
			next = &other->node;
		if (!adds && memcmp(&other->priority, &rule->priority,
				    sizeof *rule - offsetof(struct route_rule, priority)) == 0) {
			list_remove(&ns->route_rules, &other->node);
			mem_free(other);
			return 0;
		}
	}
	if (!adds)
		return -ENOENT;
	struct route_rule *added = mem_dup(ns->account, rule, sizeof *rule);
	if (!added)
		return -ENOMEM;
	list_insert(&ns->route_rules, next, &added->node);
	return 0;
}

long route_add(struct net_ns *ns, const struct route *route)
{
	if (route->prefix > ip_size(route->destination) * 8 ||
	    !ip_equal(route->destination, ip_network(route->destination, route->prefix)))
		return -EINVAL;
	struct interface *interface = route->refusal ? ns->loopback : route->interface;
	if (!interface) {
		const struct route *to_gateway = best_route(ns, 0, route->gateway, 0);
		if (ip_is_any(route->gateway) || !to_gateway || to_gateway->refusal ||
		    !ip_is_any(to_gateway->gateway))
			return ip_is_any(route->gateway) ? -ENODEV : -ENETUNREACH;
		interface = to_gateway->interface;
	}
	if (interface->lacks_ipv6 && !route->refusal && !ip_is_v4(route->destination))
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

// Prefers the right scope, then the outgoing interface, then the next hop's network.
struct ip_address route_source(const struct interface *interface, struct ip_address next_hop,
			       struct ip_address destination)
{
	struct ip_address best = ip_any(ip_is_v4(destination));
	int best_score = -1;
	LIST_FOR_EACH(entry, &interface->ns->addresses, struct interface_address, node) {
		bool here = entry->interface == interface;
		if (ip_is_v4(entry->address) != ip_is_v4(destination) ||
		    (!here && (ip_is_loopback(entry->address) || ip_needs_scope(entry->address))))
			continue;
		int score = 4 * (ip_needs_scope(entry->address) == ip_needs_scope(destination)) +
			    2 * here + ip_in_network(next_hop, entry->address, entry->prefix);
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
	default: // no later table has taken it
		return -ENETUNREACH;
	}
}

long route_find_from(struct net_ns *ns, struct ip_address source, struct ip_address destination,
		     int device, struct egress *out)
{
	*out = (struct egress){ .next_hop = destination,
				.broadcast = address_is_broadcast(ns, destination) };
	bool to_group = out->broadcast || ip_is_multicast(destination);
	const struct interface_address *local = address_owner(ns, destination);
	const struct route *route = choose_route(ns, source, destination, device);
	// A route to one address takes it out of the loopback's network.
	if (local && !(route && route->prefix == 32 && !ip_equal(local->address, destination))) {
		out->interface = ns->loopback;
		out->source = local->address;
	} else if (route && route->refusal) {
		return error_of(route->refusal);
	} else if (route) {
		out->interface = route->interface;
		out->source = route->source;
		if (!to_group && !ip_is_any(route->gateway))
			out->next_hop = route->gateway;
	} else if (device && (to_group || ip_is_v4(destination))) {
		out->interface = interface_by_index(ns, device);
	}
	if (!out->interface || !(out->interface->flags & IFF_UP))
		return -ENETUNREACH;
	if (ip_is_any(out->source))
		out->source = route_source(out->interface, out->next_hop, destination);
	out->mtu = MIN(out->interface->mtu, path_mtu(ns, destination));
	return 0;
}
