// The addresses of interfaces, and the routes that come with them.
#include <linux/rtnetlink.h>
#include <net/if_arp.h>

#include "net/core/route.h"

enum { IPV6_ROUTE_METRIC = 256, LINK_LOCAL_PREFIX = 64 };

struct interface_address address_of_interface(struct interface *interface,
					      struct ip_address address, unsigned prefix)
{
	struct interface_address entry = { .interface = interface,
					   .address = address,
					   .prefix = prefix,
					   .peer = address,
					   .scope = ip_is_loopback(address)   ? RT_SCOPE_HOST
						    : ip_needs_scope(address) ? RT_SCOPE_LINK
									      : RT_SCOPE_UNIVERSE,
					   .preferred_until = NEVER,
					   .valid_until = NEVER };
	if (interface->flags & IFF_BROADCAST)
		entry.broadcast = address_broadcast(&entry);
	return entry;
}

static bool shares_network(const struct interface_address *a, const struct interface_address *b)
{
	return a != b && a->interface == b->interface && a->prefix == b->prefix &&
	       ip_in_network(a->peer, b->peer, b->prefix);
}

static struct interface_address *find_sibling(const struct interface_address *address)
{
	LIST_FOR_EACH(other, &address->interface->ns->addresses, struct interface_address, node)
		if (shares_network(address, other))
			return other;
	return NULL;
}

static struct route *find_route(const struct interface_address *address)
{
	LIST_FOR_EACH(route, &address->interface->ns->routes, struct route, node)
		if (route->interface == address->interface && route->protocol == RTPROT_KERNEL &&
		    route->prefix == address->prefix &&
		    ip_in_network(address->peer, route->destination, route->prefix))
			return route;
	return NULL;
}

static long add_route(const struct interface_address *address)
{
	struct interface *interface = address->interface;
	bool v4 = ip_is_v4(address->address);
	bool is_alone = v4 && address->prefix == 32 && ip_equal(address->peer, address->address);
	if (is_alone || (interface->flags & IFF_LOOPBACK) ||
	    (address->flags & IFA_F_NOPREFIXROUTE) ||
	    (interface->ops->kind && !(interface->flags & IFF_UP)) || find_route(address))
		return 0;
	return route_add(interface->ns,
			 &(struct route){ .destination = ip_network(address->peer, address->prefix),
					  .prefix = address->prefix,
					  .source = v4 ? address->address : IPV6_ANY,
					  .interface = interface,
					  .metric = v4 ? 0 : IPV6_ROUTE_METRIC,
					  .protocol = RTPROT_KERNEL,
					  .scope = v4 ? RT_SCOPE_LINK : RT_SCOPE_UNIVERSE });
}

static void expire(struct net_ns *ns, struct net_timer *timer)
{
	address_remove(container_of(timer, struct interface_address, expiry));
}

void address_set_lifetime(struct interface_address *address, int64_t preferred_until,
			  int64_t valid_until)
{
	address->preferred_until = preferred_until;
	address->valid_until = valid_until;
	net_timer_set(address->interface->ns, &address->expiry, valid_until);
}

long address_insert(const struct interface_address *wanted, bool routed)
{
	struct interface *interface = wanted->interface;
	struct net_ns *ns = interface->ns;
	struct ip_address address = wanted->address;
	if (wanted->prefix > ip_size(address) * 8 || ip_is_any(address) ||
	    ip_is_multicast(address) || ip_is_v4(wanted->peer) != ip_is_v4(address))
		return -EINVAL;
	if (interface->conf[CONF6_disable_ipv6] && !ip_is_v4(address))
		return -EACCES;
	if (address_find(ns, interface, address))
		return -EEXIST;
	if (ns->address_count == ADDRESSES_MAX)
		return -ENOSPC;
	SCRATCH struct interface_address *added = mem_dup(ns->account, wanted, sizeof *wanted);
	if (!added)
		return -ENOMEM;
	added->node = (struct list_node){ 0 };
	added->expiry = (struct net_timer){ .fire = expire };
	added->is_secondary = ip_is_v4(address) && find_sibling(added);
	if (routed)
		TRY(add_route(added));
	address_set_lifetime(added, added->preferred_until, added->valid_until);
	ns->protocols->address_changed(added, true);
	list_append(&ns->addresses, &MOVE(added)->node);
	ns->address_count++;
	return 0;
}

long address_add(struct interface *interface, struct ip_address address, unsigned prefix,
		 bool routed)
{
	struct interface_address wanted = address_of_interface(interface, address, prefix);
	return address_insert(&wanted, routed);
}

static void forget(struct interface_address *address)
{
	struct net_ns *ns = address->interface->ns;
	LIST_FOR_EACH(route, &ns->routes, struct route, node)
		if (route->interface == address->interface &&
		    ip_equal(route->source, address->address))
			route_remove(ns, route);
	net_timer_set(ns, &address->expiry, NEVER);
	list_remove(&ns->addresses, &address->node);
	ns->address_count--;
	ns->protocols->address_changed(address, false);
	mem_free(address);
}

struct interface_address *address_first(const struct interface *interface, int family)
{
	LIST_FOR_EACH(entry, &interface->ns->addresses, struct interface_address, node)
		if (entry->interface == interface &&
		    (family == AF_UNSPEC || ip_family(entry->address) == family))
			return entry;
	return NULL;
}

// The host says what becomes of the other addresses and the routes of a link that it gave.
void address_remove(struct interface_address *address)
{
	struct interface *interface = address->interface;
	struct net_ns *ns = interface->ns;
	bool v4 = ip_is_v4(address->address), is_primary = v4 && !address->is_secondary;
	bool promotes = interface_conf(interface, CONF4_promote_secondaries) ||
			interface_is_given(interface);
	if (is_primary && !promotes)
		LIST_FOR_EACH(other, &ns->addresses, struct interface_address, node)
			if (shares_network(address, other))
				forget(other);
	struct interface_address *heir = find_sibling(address);
	struct route *route = heir ? NULL : find_route(address);
	if (route && !route->of_host)
		route_remove(ns, route);
	forget(address);
	if (heir && is_primary) {
		heir->is_secondary = false;
		ns->protocols->address_changed(heir, true);
		if (interface->ops->kind)
			IGNORE(add_route(heir));
	}
	if (v4 && interface->ops->kind && !address_first(interface, AF_INET))
		routes_remove(interface, AF_INET);
}

void addresses_remove(struct interface *interface, int family)
{
	LIST_FOR_EACH(entry, &interface->ns->addresses, struct interface_address, node)
		if (entry->interface == interface &&
		    (family == AF_UNSPEC || ip_family(entry->address) == family))
			forget(entry);
	routes_remove(interface, family);
}

static long add_if_missing(struct interface *interface, struct ip_address address, unsigned prefix)
{
	struct interface_address wanted = address_of_interface(interface, address, prefix);
	if (!ip_is_v4(address))
		wanted.protocol = ip_is_loopback(address) ? IFAPROT_KERNEL_LO : IFAPROT_KERNEL_LL;
	long result = address_insert(&wanted, false);
	return result == -ENOMEM ? result : 0;
}

// RFC 4291's, which needs no check for duplicates while hardware addresses differ.
static long add_link_local(struct interface *interface)
{
	LIST_FOR_EACH(entry, &interface->ns->addresses, struct interface_address, node)
		if (entry->interface == interface && ip_needs_scope(entry->address))
			return 0;
	const uint8_t *mac = interface->mac;
	struct ip_address address = { .bytes = { 0xfe, 0x80, [8] = mac[0] ^ 2, mac[1], mac[2], 0xff,
						 0xfe, mac[3], mac[4], mac[5] } };
	if (interface->type != ARPHRD_ETHER)
		memcpy(address.bytes + 8, &(uint64_t){ net_random(interface->ns) }, 8);
	return add_if_missing(interface, address, LINK_LOCAL_PREFIX);
}

long addresses_start(struct interface *interface)
{
	if (!(interface->flags & IFF_UP) || interface_is_given(interface))
		return 0;
	if (interface->flags & IFF_LOOPBACK)
		return add_if_missing(interface, ip_loopback(true), 8)
			       ?: add_if_missing(interface, IPV6_LOOPBACK, 128);
	if (interface->carrier && interface->mtu >= IPV6_MTU_MIN &&
	    !interface->conf[CONF6_addr_gen_mode])
		TRY(add_link_local(interface));
	LIST_FOR_EACH(entry, &interface->ns->addresses, struct interface_address, node)
		if (entry->interface == interface)
			TRY(add_route(entry));
	return 0;
}

struct interface_address *address_find(const struct net_ns *ns, const struct interface *interface,
				       struct ip_address address)
{
	LIST_FOR_EACH(entry, &ns->addresses, struct interface_address, node)
		if (ip_equal(entry->address, address) &&
		    (!interface || entry->interface == interface))
			return entry;
	return NULL;
}

// An IPv4 address on the loopback claims its whole network.
const struct interface_address *address_owner(const struct net_ns *ns, struct ip_address address)
{
	const struct interface_address *exact = address_find(ns, NULL, address);
	if (exact || !ip_is_v4(address))
		return exact;
	LIST_FOR_EACH(entry, &ns->addresses, struct interface_address, node)
		if (entry->interface == ns->loopback &&
		    ip_in_network(address, entry->address, entry->prefix))
			return entry;
	return NULL;
}

struct ip_address address_broadcast(const struct interface_address *address)
{
	if (!ip_is_v4(address->address) || address->prefix > 30)
		return IPV6_ANY;
	return ip_from_v4(address->peer.words[3] | htobe32(UINT32_MAX >> address->prefix));
}

bool address_is_broadcast(const struct net_ns *ns, struct ip_address address)
{
	if (!ip_is_v4(address))
		return false;
	LIST_FOR_EACH(entry, &ns->addresses, struct interface_address, node)
		if (ip_equal(address_broadcast(entry), address))
			return true;
	return address.words[3] == INADDR_BROADCAST;
}

uint32_t address_flags(const struct interface_address *address)
{
	return address->flags | (address->is_secondary ? IFA_F_SECONDARY : 0) |
	       (address->valid_until == NEVER ? IFA_F_PERMANENT : 0) |
	       (address->preferred_until <= address->interface->ns->now ? IFA_F_DEPRECATED : 0);
}
