#include <ctype.h>
#include <limits.h>
#include <net/if_arp.h>
#include <stdio.h>

#include "net/core/route.h"

// After <net/if.h>, with which it then agrees.
#include <linux/if.h>

enum {
	CHOSEN_FLAGS = IFF_DEBUG | IFF_NOTRAILERS | IFF_NOARP | IFF_PROMISC | IFF_ALLMULTI |
		       IFF_MULTICAST | IFF_PORTSEL | IFF_AUTOMEDIA | IFF_DYNAMIC
};

static bool is_valid_name(const char *name)
{
	for (const char *at = name; *at; at++)
		if (*at == '/' || *at == ':' || isspace((unsigned char)*at) || *at == '\xa0')
			return false;
	// The last two are directories beside the interfaces' in /proc/sys/net.
	return *name && strlen(name) < IFNAMSIZ && strcmp(name, ".") && strcmp(name, "..") &&
	       strcmp(name, "all") && strcmp(name, "default");
}

long interface_choose_name(const struct net_ns *ns, const char *wanted, char *out)
{
	const char *slot = strchr(wanted, '%');
	if (!is_valid_name(wanted) || (slot && (slot[1] != 'd' || strchr(slot + 1, '%'))))
		return -EINVAL;
	for (int number = 0; number <= (slot ? INTERFACES_MAX : 0); number++) {
		char name[2 * IFNAMSIZ] = "";
		if (slot)
			snprintf(name, sizeof name, "%.*s%d%s", (int)(slot - wanted), wanted,
				 number, slot + 2);
		else
			strcpy(name, wanted);
		name[IFNAMSIZ - 1] = '\0';
		if (!interface_by_name(ns, name)) {
			memcpy(out, name, IFNAMSIZ);
			return 0;
		}
	}
	return slot ? -ENFILE : -EEXIST;
}

void interface_register(struct net_ns *ns, struct interface *interface)
{
	net_enter(ns);
	while (interface->index <= 0 || interface_by_index(ns, interface->index))
		interface->index = ns->last_index = ns->last_index % INT_MAX + 1;
	interface->ns = ns;
	memcpy(interface->conf, ns->settings.conf_of_new, sizeof interface->conf);
	list_append(&ns->interfaces, &interface->node);
	ns->interface_count++;
	ns->protocols->link_changed(interface, true);
}

static void unregister(struct interface *interface)
{
	struct net_ns *ns = interface->ns;
	net_enter(ns);
	IGNORE(interface_set_up(interface, false));
	interface_leave_master(interface);
	LIST_FOR_EACH(port, &interface->ports, struct interface, port_node)
		interface_leave_master(port);
	addresses_remove(interface, AF_UNSPEC);
	routes_remove(interface, AF_UNSPEC);
	ns->protocols->link_changed(interface, false);
	list_remove(&ns->interfaces, &interface->node);
	ns->interface_count--;
}

static void dispose(struct interface *interface)
{
	if (interface->ops->release)
		interface->ops->release(interface);
	if (interface->ops->kind)
		mem_free(interface);
	else
		list_append(&interface->ns->removed_interfaces, &interface->node);
}

void interface_remove(struct interface *interface)
{
	struct interface *peer = interface->peer;
	unregister(interface);
	if (peer) {
		unregister(peer);
		dispose(peer);
	}
	dispose(interface);
}

long interface_move(struct interface *interface, struct net_ns *to, const char *name, int index)
{
	char chosen[IFNAMSIZ];
	if (to->interface_count >= INTERFACES_MAX)
		return -ENOSPC;
	if (index && interface_by_index(to, index))
		return -EBUSY;
	TRY(interface_choose_name(to, name, chosen));
	unregister(interface);
	// One that was down already may have been given neighbours, which this namespace lists.
	interface->ops->changed(interface);
	memcpy(interface->name, chosen, IFNAMSIZ);
	interface->index = index ?: interface->index;
	interface_register(to, interface);
	return 0;
}

void interfaces_free(struct net_ns *ns)
{
	// The loopback is the first, and goes last.
	while (ns->interfaces.last)
		interface_remove(container_of(ns->interfaces.last, struct interface, node));
	LIST_FOR_EACH(interface, &ns->removed_interfaces, struct interface, node)
		mem_free(interface);
	LIST_FOR_EACH(rule, &ns->route_rules, struct route_rule, node)
		route_rule_remove(ns, rule);
	mem_free(ns->path_mtus);
}

struct interface *interface_by_index(const struct net_ns *ns, int index)
{
	LIST_FOR_EACH(interface, &ns->interfaces, struct interface, node)
		if (interface->index == index)
			return interface;
	return NULL;
}

struct interface *interface_by_host_index(const struct net_ns *ns, int index)
{
	LIST_FOR_EACH(interface, &ns->interfaces, struct interface, node)
		if (index && interface->host_index == index)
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

struct interface *interface_next(const struct net_ns *ns, long from)
{
	struct interface *next = NULL;
	LIST_FOR_EACH(interface, &ns->interfaces, struct interface, node)
		if (interface->index >= from && (!next || interface->index < next->index))
			next = interface;
	return next;
}

unsigned interface_flags(const struct interface *interface)
{
	return interface->flags |
	       (interface_is_running(interface) ? IFF_RUNNING | ABI_IFF_LOWER_UP : 0);
}

uint8_t interface_state(const struct interface *interface)
{
	if (!(interface->flags & IFF_UP))
		return IF_OPER_DOWN;
	if (!interface->carrier)
		return interface->peer ? IF_OPER_LOWERLAYERDOWN : IF_OPER_DOWN;
	return interface->carrier_changes || interface_is_given(interface) ? IF_OPER_UP
									   : IF_OPER_UNKNOWN;
}

// This recurses only from a veth to its peer, and from a port to its bridge.
void interface_changed(struct interface *interface)
{
	if (interface->ops->changed)
		interface->ops->changed(interface);
	interface->ns->protocols->link_changed(interface, true);
	if (interface->master)
		interface->master->ops->changed(interface->master);
}

// A link that was given keeps its routes while it is down, since nobody would add them again.
long interface_set_up(struct interface *interface, bool up)
{
	if (up == !!(interface->flags & IFF_UP))
		return 0;
	interface->flags ^= IFF_UP;
	if (!up && interface->ops->kind) {
		if (!interface_conf(interface, CONF6_keep_addr_on_down))
			addresses_remove(interface, AF_INET6);
		routes_remove(interface, AF_UNSPEC);
	}
	interface_changed(interface);
	return addresses_start(interface);
}

long interface_set_flags(struct interface *interface, unsigned flags)
{
	unsigned changes = (flags ^ interface->flags) & CHOSEN_FLAGS;
	interface->flags ^= changes;
	if (changes && !((flags ^ interface->flags) & IFF_UP))
		interface_changed(interface);
	return interface_set_up(interface, flags & IFF_UP);
}

void interface_set_carrier(struct interface *interface, bool carrier)
{
	if (interface->carrier == carrier)
		return;
	net_enter(interface->ns);
	interface->carrier = carrier;
	interface->carrier_changes++;
	interface_changed(interface);
	IGNORE(addresses_start(interface));
}

long interface_set_mtu(struct interface *interface, unsigned mtu)
{
	if (mtu < IPV4_MTU_MIN || mtu > interface->mtu_max)
		return -EINVAL;
	if (mtu != interface->mtu) {
		interface->mtu = mtu;
		interface->mtu_is_chosen = true;
		if (mtu < IPV6_MTU_MIN && interface->ops->kind)
			addresses_remove(interface, AF_INET6);
		interface_changed(interface);
	}
	return 0;
}

long interface_set_mac(struct interface *interface, const uint8_t *mac)
{
	static const uint8_t nobody[ETH_ALEN];
	if (!interface->ops->kind || interface->type != ARPHRD_ETHER)
		return -EOPNOTSUPP;
	if ((mac[0] & 1) || !memcmp(mac, nobody, ETH_ALEN))
		return -EADDRNOTAVAIL;
	memcpy(interface->mac, mac, ETH_ALEN);
	interface->mac_is_chosen = true;
	interface_changed(interface);
	return 0;
}

long interface_rename(struct interface *interface, const char *name)
{
	if (!strcmp(name, interface->name))
		return 0;
	TRY(interface_choose_name(interface->ns, name, interface->name));
	interface_changed(interface);
	return 0;
}

void interface_leave_master(struct interface *interface)
{
	struct interface *master = MOVE(interface->master);
	if (!master)
		return;
	list_remove(&master->ports, &interface->port_node);
	master->ops->changed(master);
	interface_changed(interface);
}
