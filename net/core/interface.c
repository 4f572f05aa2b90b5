#include "net/core/interface.h"

#include <string.h>

#include "base/account.h"

enum { IPV6_ROUTE_METRIC = 256 };

void interface_register(struct net_ns *ns, struct interface *interface)
{
	while (interface->index <= 0 || interface_by_index(ns, interface->index))
		interface->index = MAX(interface->index + 1, (int)LOOPBACK_INDEX);
	interface->ns = ns;
	interface->lacks_ipv6 = ns->settings.ipv6_disabled[IPV6_OF_NEW];
	list_append(&ns->interfaces, &interface->node);
	ns->protocols->link_changed(interface, true);
}

void interface_remove(struct interface *interface)
{
	struct net_ns *ns = interface->ns;
	IGNORE(interface_set_up(interface, false));
	LIST_FOR_EACH(address, &ns->addresses, struct interface_address, node)
		if (address->interface == interface)
			address_remove(address);
	LIST_FOR_EACH(route, &ns->routes, struct route, node)
		if (route->interface == interface)
			route_remove(ns, route);
	if (interface->ops->release)
		interface->ops->release(interface);
	ns->protocols->link_changed(interface, false);
	// Packets that wait may still point to it.
	list_remove(&ns->interfaces, &interface->node);
	list_append(&ns->removed_interfaces, &interface->node);
}

void interfaces_free(struct net_ns *ns)
{
	LIST_FOR_EACH(interface, &ns->interfaces, struct interface, node)
		interface_remove(interface);
	LIST_FOR_EACH(interface, &ns->removed_interfaces, struct interface, node)
		mem_free(interface);
	LIST_FOR_EACH(rule, &ns->route_rules, struct route_rule, node)
		mem_free(rule);
	mem_free(ns->path_mtus);
}

struct interface *interface_by_index(const struct net_ns *ns, int index)
{
	LIST_FOR_EACH(interface, &ns->interfaces, struct interface, node)
		if (interface->index == index)
			return interface;
	return NULL;
}

struct interface *interface_by_name(const struct net_ns *ns, const char *name)
{
	LIST_FOR_EACH(interface, &ns->interfaces, struct interface, node)
		if (!strncmp(interface->name, name, IFNAMSIZ))
			return interface;
	return NULL;
}

long interface_set_up(struct interface *interface, bool up)
{
	struct net_ns *ns = interface->ns;
	if (up == !!(interface->flags & IFF_UP))
		return 0;
	if (up && interface == ns->loopback) {
		if (!address_find(ns, interface, ip_loopback(true)))
			TRY(address_add(interface, ip_loopback(true), 8, false));
		if (!interface->lacks_ipv6 && !address_find(ns, interface, IPV6_LOOPBACK))
			TRY(address_add(interface, IPV6_LOOPBACK, 128, false));
	}
	interface->flags ^= IFF_UP | IFF_RUNNING;
	ns->protocols->link_changed(interface, true);
	return 0;
}

long interface_disable_ipv6(struct interface *interface, bool disabled)
{
	struct net_ns *ns = interface->ns;
	if (interface->lacks_ipv6 == disabled)
		return 0;
	interface->lacks_ipv6 = disabled;
	if (!disabled)
		return interface == ns->loopback && (interface->flags & IFF_UP)
			       ? address_add(interface, IPV6_LOOPBACK, 128, false)
			       : 0;
	LIST_FOR_EACH(entry, &ns->addresses, struct interface_address, node)
		if (entry->interface == interface && !ip_is_v4(entry->address))
			address_remove(entry);
	LIST_FOR_EACH(route, &ns->routes, struct route, node)
		if (route->interface == interface && !route->refusal &&
		    !ip_is_v4(route->destination))
			route_remove(ns, route);
	return 0;
}

long interface_set_mtu(struct interface *interface, unsigned mtu)
{
	if (mtu < IPV4_MTU_MIN || mtu > interface->mtu_max)
		return -EINVAL;
	if (mtu != interface->mtu) {
		interface->mtu = mtu;
		interface->ns->protocols->link_changed(interface, true);
	}
	return 0;
}

long address_add(struct interface *interface, struct ip_address address, unsigned prefix,
		 bool routed)
{
	struct net_ns *ns = interface->ns;
	if (prefix > ip_size(address) * 8 || ip_is_any(address) || ip_is_multicast(address))
		return -EINVAL;
	if (interface->lacks_ipv6 && !ip_is_v4(address))
		return -EACCES;
	if (address_find(ns, interface, address))
		return -EEXIST;
	if (ns->address_count == ADDRESSES_MAX)
		return -ENOSPC;
	SCRATCH struct interface_address *added = NEW(ns->account, struct interface_address);
	if (!added)
		return -ENOMEM;
	*added = (struct interface_address){ .interface = interface, address, prefix };
	struct route route = { .destination = ip_network(address, prefix),
			       .prefix = prefix,
			       .source = address,
			       .interface = interface,
			       .metric = ip_is_v4(address) ? 0 : IPV6_ROUTE_METRIC,
			       .of_address = true };
	if (routed && interface != ns->loopback && prefix < ip_size(address) * 8)
		TRY(route_add(ns, &route));
	ns->protocols->address_changed(added, true);
	list_append(&ns->addresses, &MOVE(added)->node);
	ns->address_count++;
	return 0;
}

void address_remove(struct interface_address *address)
{
	struct net_ns *ns = address->interface->ns;
	LIST_FOR_EACH(route, &ns->routes, struct route, node)
		if (route->interface == address->interface &&
		    ip_equal(route->source, address->address))
			route_remove(ns, route);
	list_remove(&ns->addresses, &address->node);
	ns->address_count--;
	ns->protocols->address_changed(address, false);
	mem_free(address);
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
	return ip_from_v4(address->address.words[3] | htobe32(UINT32_MAX >> address->prefix));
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
