// The ioctls of netdevice(7), which any socket takes.
#include <linux/sockios.h>

#include "net/core/interface.h"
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
	LIST_FOR_EACH(entry, &interface->ns->addresses, struct interface_address, node) {
		if (entry->interface != interface || !ip_is_v4(entry->address))
			continue;
		in_addr_t shown = entry->address.words[3];
		if (request == SIOCGIFNETMASK)
			shown = ipv4_mask(entry->prefix);
		if (request == SIOCGIFBRDADDR)
			shown = interface->flags & IFF_BROADCAST ? address_broadcast(entry).words[3]
								 : 0;
		put_ipv4(&ifr->ifr_addr, shown);
		return 0;
	}
	return -EADDRNOTAVAIL;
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
		ifr->ifr_flags = (short)interface->flags;
		return 0;
	case SIOCGIFMTU:
		ifr->ifr_mtu = (int)interface->mtu;
		return 0;
	case SIOCGIFTXQLEN:
		ifr->ifr_qlen = TRANSMIT_QUEUE_LENGTH;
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

// Replaces its first IPv4 address, with the mask of the address's class, or changes the mask.
static long set_ipv4(struct interface *interface, bool sets_mask, const struct sockaddr *value)
{
	struct sockaddr_in in;
	memcpy(&in, value, sizeof in);
	struct interface_address *old = NULL;
	LIST_FOR_EACH(entry, &interface->ns->addresses, struct interface_address, node)
		if (!old && entry->interface == interface && ip_is_v4(entry->address))
			old = entry;
	if (sets_mask && !old)
		return -EADDRNOTAVAIL;
	uint32_t host = be32toh(in.sin_addr.s_addr);
	struct ip_address address = sets_mask ? old->address : ip_from_v4(in.sin_addr.s_addr);
	unsigned prefix = sets_mask	    ? (unsigned)__builtin_popcount(host)
			  : IN_CLASSA(host) ? 8
			  : IN_CLASSB(host) ? 16
					    : 24;
	if (in.sin_family != AF_INET || (sets_mask && ipv4_mask(prefix) != in.sin_addr.s_addr))
		return -EINVAL;
	if (old)
		address_remove(old);
	return ip_is_any(address) ? 0 : address_add(interface, address, prefix, true);
}

// Gives 1 if it has answered in `ifr`.
static long serve(struct net_ns *ns, const struct cred *cred, unsigned request, struct ifreq *ifr)
{
	bool changes = request == SIOCSIFFLAGS || request == SIOCSIFMTU || request == SIOCSIFADDR ||
		       request == SIOCSIFNETMASK;
	if (changes && !net_capable(ns, cred, CAP_NET_ADMIN))
		return -EPERM;
	ifr->ifr_name[IFNAMSIZ - 1] = '\0';
	NET_GUARD(ns);
	struct interface *interface = request == SIOCGIFNAME
					      ? interface_by_index(ns, ifr->ifr_ifindex)
					      : interface_by_name(ns, ifr->ifr_name);
	if (!interface)
		return -ENODEV;
	if (!changes)
		return TRY(show(interface, request, ifr)) + 1;
	ns->is_reconfigured = true;
	if (request == SIOCSIFFLAGS)
		return interface_set_up(interface, ifr->ifr_flags & IFF_UP);
	if (request == SIOCSIFMTU)
		return interface_set_mtu(interface, (unsigned)ifr->ifr_mtu);
	return set_ipv4(interface, request == SIOCSIFNETMASK, &ifr->ifr_addr);
}

static size_t gather_addresses(struct net_ns *ns, struct ifreq *out)
{
	size_t count = 0;
	GUARD(&net_mutex);
	LIST_FOR_EACH(entry, &ns->addresses, struct interface_address, node)
		if (ip_is_v4(entry->address)) {
			memcpy(out[count].ifr_name, entry->interface->name, IFNAMSIZ);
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
	if (request < SIOCGIFNAME || request > SIOCSIFMAP)
		return -ENOTTY;
	struct ifreq ifr;
	TRY(copy_in(t, &ifr, argument, sizeof ifr));
	return TRY(serve(ns, t->cred, request, &ifr)) ? copy_out(t, argument, &ifr, sizeof ifr) : 0;
}
