// The ioctls of netdevice(7), and the old ones for bridges and routes. Any socket takes them.
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <net/route.h>

#include "net/link/bridge.h"
#include "net/link/virtual.h"
#include "sentry/socket/socket.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

static void put_ipv4(struct sockaddr *out, in_addr_t address)
{
	struct sockaddr_in in = { AF_INET, 0, { address } };
	memcpy(out, &in, sizeof in);
}

static long show_ipv4(const struct interface *interface, unsigned request, struct ifreq *ifr)
{
	const struct interface_address *entry = address_first(interface, AF_INET);
	if (!entry)
		return -EADDRNOTAVAIL;
	put_ipv4(&ifr->ifr_addr, request == SIOCGIFNETMASK   ? ipv4_mask(entry->prefix)
				 : request == SIOCGIFBRDADDR ? entry->broadcast.words[3]
				 : request == SIOCGIFDSTADDR ? entry->peer.words[3]
							     : entry->address.words[3]);
	return 0;
}

static long show(const struct interface *interface, unsigned request, struct ifreq *ifr)
{
	switch (request) {
	case SIOCGIFNAME:
		memcpy(ifr->ifr_name, interface->name, IFNAMSIZ);
		return 0;
	case SIOCGIFINDEX:
		ifr->ifr_ifindex = interface->index;
		return 0;
	case SIOCGIFFLAGS:
		ifr->ifr_flags = (short)interface_flags(interface);
		return 0;
	case SIOCGIFMTU:
		ifr->ifr_mtu = (int)interface->mtu;
		return 0;
	case SIOCGIFTXQLEN:
		ifr->ifr_qlen = (int)interface->queue_length;
		return 0;
	case SIOCGIFMETRIC:
	case SIOCGIFMAP:
		memset(&ifr->ifr_ifru, 0, sizeof ifr->ifr_ifru);
		return 0;
	case SIOCGIFHWADDR:
		ifr->ifr_hwaddr = (struct sockaddr){ interface->type };
		memcpy(ifr->ifr_hwaddr.sa_data, interface->mac, ETH_ALEN);
		return 0;
	case SIOCGIFADDR:
	case SIOCGIFDSTADDR:
	case SIOCGIFNETMASK:
	case SIOCGIFBRDADDR:
		return show_ipv4(interface, request, ifr);
	default:
		return -EOPNOTSUPP;
	}
}

static long take_ipv4(const struct sockaddr *value, struct ip_address *out)
{
	struct sockaddr_in in;
	memcpy(&in, value, sizeof in);
	*out = ip_from_v4(in.sin_addr.s_addr);
	return in.sin_family == AF_INET ? 0 : -EINVAL;
}

static long prefix_of(struct ip_address mask)
{
	unsigned prefix = (unsigned)__builtin_popcount(mask.words[3]);
	return ipv4_mask(prefix) == mask.words[3] ? (long)prefix : -EINVAL;
}

// Replaces its first IPv4 address, which gets the mask of its class, or changes a part of that.
static long set_ipv4(struct interface *interface, unsigned request, const struct sockaddr *value)
{
	struct interface_address *old = address_first(interface, AF_INET), wanted;
	struct ip_address given;
	TRY(take_ipv4(value, &given));
	if (request != SIOCSIFADDR && !old)
		return -EADDRNOTAVAIL;
	if (request == SIOCSIFBRDADDR) {
		old->broadcast = given;
		return 0;
	}
	uint32_t host = be32toh(given.words[3]);
	if (request == SIOCSIFADDR) {
		wanted = address_of_interface(interface, given,
					      interface->flags & IFF_POINTOPOINT ? 32
					      : IN_CLASSA(host)			 ? 8
					      : IN_CLASSB(host)			 ? 16
										 : 24);
	} else {
		bool sets_mask = request == SIOCSIFNETMASK;
		wanted = address_of_interface(interface, old->address,
					      sets_mask ? (unsigned)TRY(prefix_of(given))
							: old->prefix);
		wanted.peer = sets_mask ? old->peer : given;
	}
	if (old)
		address_remove(old);
	return ip_is_any(wanted.address) ? 0 : address_insert(&wanted, true);
}

static long change_port(struct interface *master, int index, bool adds)
{
	struct interface *port = interface_by_index(master->ns, index);
	if (!bridge_of(master))
		return -EOPNOTSUPP;
	if (!port || (!adds && port->master != master))
		return -EINVAL;
	if (adds)
		return port->master ? -EBUSY : bridge_add_port(master, port);
	interface_leave_master(port);
	return 0;
}

static long change(struct interface *interface, unsigned request, struct ifreq *ifr)
{
	interface_note_change(interface->ns, interface);
	switch (request) {
	case SIOCSIFFLAGS:
		return interface_set_flags(interface, (uint16_t)ifr->ifr_flags);
	case SIOCSIFMTU:
		return interface_set_mtu(interface, (unsigned)ifr->ifr_mtu);
	case SIOCSIFHWADDR:
		return ifr->ifr_hwaddr.sa_family == interface->type
			       ? interface_set_mac(interface, (uint8_t *)ifr->ifr_hwaddr.sa_data)
			       : -EINVAL;
	case SIOCSIFNAME:
		ifr->ifr_newname[IFNAMSIZ - 1] = '\0';
		return interface_rename(interface, ifr->ifr_newname);
	case SIOCSIFTXQLEN:
		if (ifr->ifr_qlen < 0)
			return -EINVAL;
		interface->queue_length = (uint32_t)ifr->ifr_qlen;
		return 0;
	case SIOCBRADDIF:
	case SIOCBRDELIF:
		return change_port(interface, ifr->ifr_ifindex, request == SIOCBRADDIF);
	default:
		return set_ipv4(interface, request, &ifr->ifr_addr);
	}
}

static bool is_change(unsigned request)
{
	static const unsigned changes[] = { SIOCSIFFLAGS,   SIOCSIFMTU,	    SIOCSIFHWADDR,
					    SIOCSIFNAME,    SIOCSIFTXQLEN,  SIOCSIFADDR,
					    SIOCSIFNETMASK, SIOCSIFBRDADDR, SIOCSIFDSTADDR,
					    SIOCBRADDIF,    SIOCBRDELIF };
	for (size_t i = 0; i < ARRAY_SIZE(changes); i++)
		if (changes[i] == request)
			return true;
	return false;
}

// Gives 1 if it has answered in `ifr`.
static long serve(struct net_ns *ns, const struct cred *cred, unsigned request, struct ifreq *ifr)
{
	if (is_change(request) && !net_capable(ns, cred, CAP_NET_ADMIN))
		return -EPERM;
	NET_GUARD(ns);
	struct interface *interface = request == SIOCGIFNAME
					      ? interface_by_index(ns, ifr->ifr_ifindex)
					      : interface_by_name(ns, ifr->ifr_name);
	if (!interface)
		return -ENODEV;
	return is_change(request) ? change(interface, request, ifr)
				  : TRY(show(interface, request, ifr)) + 1;
}

static long change_bridge(struct task *t, struct net_ns *ns, gaddr argument, bool adds)
{
	char name[IFNAMSIZ];
	TRY(copy_in(t, name, argument, sizeof name));
	name[IFNAMSIZ - 1] = '\0';
	NET_GUARD(ns);
	if (adds) {
		SCRATCH struct interface *made = NULL;
		TRY(bridge_new(ns, &made));
		TRY(link_register(made, ns, name, 0));
		made = NULL;
		return 0;
	}
	struct interface *bridge = interface_by_name(ns, name);
	if (!bridge || !bridge_of(bridge))
		return bridge ? -EPERM : -ENXIO;
	if (bridge->flags & IFF_UP)
		return -EBUSY;
	interface_remove(bridge);
	return 0;
}

static long change_route_locked(struct net_ns *ns, const struct route *wanted, bool adds)
{
	LIST_FOR_EACH(route, &ns->routes, struct route, node)
		if (route->table == MAIN_TABLE && route->prefix == wanted->prefix &&
		    ip_equal(route->destination, wanted->destination) &&
		    (route->metric == wanted->metric || (!adds && !wanted->metric)) &&
		    (!wanted->interface || route->interface == wanted->interface) &&
		    (ip_equal(route->gateway, wanted->gateway) ||
		     (!adds && ip_is_any(wanted->gateway)))) {
			if (adds)
				return -EEXIST;
			interface_note_change(ns, route->interface);
			route_remove(ns, route);
			return 0;
		}
	if (!adds)
		return -ESRCH;
	interface_note_change(ns, wanted->interface);
	return route_add(ns, wanted);
}

// Only IPv4's.
static long change_route(struct task *t, struct net_ns *ns, gaddr argument, bool adds)
{
	struct rtentry entry;
	char device[IFNAMSIZ] = "";
	struct route route = { .protocol = RTPROT_BOOT };
	struct ip_address mask;
	TRY(copy_in(t, &entry, argument, sizeof entry));
	if (take_ipv4(&entry.rt_dst, &route.destination) < 0)
		return -EAFNOSUPPORT;
	IGNORE(take_ipv4(&entry.rt_genmask, &mask));
	IGNORE(take_ipv4(&entry.rt_gateway, &route.gateway));
	if (entry.rt_dev)
		TRY(copy_in(t, device, gaddr_of((uintptr_t)entry.rt_dev), sizeof device - 1));
	route.prefix = entry.rt_flags & RTF_HOST ? 32 : (unsigned)TRY(prefix_of(mask));
	route.metric = entry.rt_metric > 0 ? (uint32_t)entry.rt_metric - 1 : 0;
	route.refusal = entry.rt_flags & RTF_REJECT ? RTN_UNREACHABLE : 0;
	route.scope = ip_is_any(route.gateway) ? RT_SCOPE_LINK : RT_SCOPE_UNIVERSE;
	NET_GUARD(ns);
	if (*device && !(route.interface = interface_by_name(ns, device)))
		return -ENODEV;
	if (adds && !ip_is_any(route.gateway) &&
	    !(route.interface = route_find_gateway(ns, &route)))
		return -ENETUNREACH;
	return change_route_locked(ns, &route, adds);
}

static size_t gather_addresses(struct net_ns *ns, struct ifreq *out)
{
	size_t count = 0;
	GUARD(&net_mutex);
	LIST_FOR_EACH(entry, &ns->addresses, struct interface_address, node)
		if (ip_is_v4(entry->address)) {
			memcpy(out[count].ifr_name,
			       *entry->label ? entry->label : entry->interface->name, IFNAMSIZ);
			put_ipv4(&out[count++].ifr_addr, entry->address.words[3]);
		}
	return count;
}

static long list_addresses(struct task *t, struct net_ns *ns, gaddr argument)
{
	struct {
		int len, padding;
		gaddr buffer;
	} list;
	TRY(copy_in(t, &list, argument, sizeof list));
	SCRATCH struct ifreq *entries = NEW_ARRAY(t->account, struct ifreq, ADDRESSES_MAX);
	if (!entries)
		return -ENOMEM;
	size_t count = gather_addresses(ns, entries);
	if (!gaddr_is_null(list.buffer)) {
		count = MIN(count, (size_t)MAX(list.len, 0) / sizeof *entries);
		TRY(copy_out(t, list.buffer, entries, count * sizeof *entries));
	}
	list.len = (int)(count * sizeof *entries);
	return copy_out(t, argument, &list.len, sizeof list.len);
}

long interface_ioctl(struct task *t, struct net_ns *ns, unsigned request, gaddr argument)
{
	if (request == SIOCGIFCONF)
		return list_addresses(t, ns, argument);
	bool is_of_bridge = request == SIOCBRADDBR || request == SIOCBRDELBR;
	if (is_of_bridge || request == SIOCADDRT || request == SIOCDELRT)
		return net_capable(ns, t->cred, CAP_NET_ADMIN)
			       ? (is_of_bridge ? change_bridge : change_route)(
					 t, ns, argument,
					 request == SIOCBRADDBR || request == SIOCADDRT)
			       : -EPERM;
	if ((request < SIOCGIFNAME || request > SIOCSIFMAP) && !is_change(request))
		return -ENOTTY;
	struct ifreq ifr;
	TRY(copy_in(t, &ifr, argument, sizeof ifr));
	ifr.ifr_name[IFNAMSIZ - 1] = '\0';
	if (request == SIOCETHTOOL)
		return ethtool_ioctl(t, ns, ifr.ifr_name, gaddr_of((uintptr_t)ifr.ifr_data));
	return TRY(serve(ns, t->cred, request, &ifr)) ? copy_out(t, argument, &ifr, sizeof ifr) : 0;
}
