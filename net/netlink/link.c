// Making, changing, moving and deleting interfaces.
#include "net/netlink/link.h"

#include <linux/veth.h>
#include <stdio.h>

#include "net/core/nsid.h"
#include "net/core/settings.h"
#include "net/link/bridge.h"
#include "net/link/virtual.h"

static long check_rights(const struct netlink_request *request, const struct net_ns *ns)
{
	return ns == request->ns || net_capable(ns, request->cred, CAP_NET_ADMIN) ? 0 : -EPERM;
}

long link_request_parse(const struct netlink_request *request, struct cursor body,
			struct link_request *out)
{
	*out = (struct link_request){ .home = request->ns };
	netlink_take_fixed(&body, &out->info, sizeof out->info);
	out->attributes = body;
	TRY(netlink_string(body, IFLA_IFNAME, out->name, sizeof out->name));
	struct cursor value;
	if (netlink_find(body, IFLA_LINKINFO, &value) == 0) {
		if (netlink_string(value, IFLA_INFO_KIND, out->kind, sizeof out->kind) < 0)
			return -EOPNOTSUPP;
		IGNORE(netlink_find(value, IFLA_INFO_DATA, &out->data));
		IGNORE(netlink_find(value, IFLA_INFO_SLAVE_DATA, &out->port_data));
	}
	if (out->info.ifi_family == AF_BRIDGE)
		IGNORE(netlink_find(body, IFLA_PROTINFO, &out->port_data));
	if (netlink_find(body, IFLA_TARGET_NETNSID, &value) < 0)
		return 0;
	out->home = nsid_find(request->ns, (int)netlink_u32_or(body, IFLA_TARGET_NETNSID, 0));
	if (!out->home)
		return -EINVAL;
	net_enter(out->home);
	return check_rights(request, out->home);
}

long link_request_find(const struct link_request *asked, struct interface **out)
{
	struct cursor value;
	if (asked->info.ifi_index <= 0 && !*asked->name &&
	    netlink_find(asked->attributes, IFLA_ALT_IFNAME, &value) < 0)
		return -EINVAL;
	*out = asked->info.ifi_index > 0 ? interface_by_index(asked->home, asked->info.ifi_index)
					 : interface_by_name(asked->home, asked->name);
	return *out ? 0 : -ENODEV;
}

// A request, and the namespace that it puts its interface in.
struct change {
	struct link_request asked;
	struct net_ns *destination;
};

static long set_options(const struct bridge_option *option, uint32_t *values, struct cursor data)
{
	for (struct cursor value; option->name; option++) {
		uint32_t number = 0;
		if (netlink_find(data, option->type, &value) < 0)
			continue;
		TRY(cur_bytes(&value, &number, option->size));
		TRY(bridge_option_set(option, values, le32toh(number)));
	}
	return 0;
}

static long set_master(struct interface *interface, int index)
{
	struct interface *master = interface_by_index(interface->ns, index);
	if (index)
		return master ? bridge_add_port(master, interface) : -EINVAL;
	interface_leave_master(interface);
	return 0;
}

static long set_families(struct interface *interface, struct cursor families)
{
	struct cursor ipv6;
	if (netlink_find(families, AF_INET6, &ipv6) < 0)
		return 0;
	uint8_t mode = (uint8_t)interface->conf[CONF6_addr_gen_mode];
	return net_conf_set(interface->ns, interface->index, CONF6_addr_gen_mode,
			    netlink_u8_or(ipv6, IFLA_INET6_ADDR_GEN_MODE, mode));
}

// In Linux's order. As there, what was done before a failure stays.
static long apply(const struct link_request *asked, struct interface *interface)
{
	struct cursor attributes = asked->attributes, value;
	interface_note_change(interface->ns, interface);
	if (netlink_find(attributes, IFLA_XDP, &value) == 0)
		return -EOPNOTSUPP;
	if (netlink_find(attributes, IFLA_ADDRESS, &value) == 0)
		TRY(value.left < ETH_ALEN ? -EINVAL : interface_set_mac(interface, value.at));
	TRY(interface_set_mtu(interface, netlink_u32_or(attributes, IFLA_MTU, interface->mtu)));
	interface->group = netlink_u32_or(attributes, IFLA_GROUP, interface->group);
	interface->queue_length = netlink_u32_or(attributes, IFLA_TXQLEN, interface->queue_length);
	if (netlink_find(attributes, IFLA_IFALIAS, &value) == 0)
		TRY(netlink_string(attributes, IFLA_IFALIAS, interface->alias, ALIAS_SIZE));
	if (netlink_find(attributes, IFLA_AF_SPEC, &value) == 0)
		TRY(asked->info.ifi_family == AF_BRIDGE ? -EOPNOTSUPP // for VLANs
							: set_families(interface, value));
	unsigned flags = asked->info.ifi_flags, mask = asked->info.ifi_change ?: UINT32_MAX;
	if (flags || asked->info.ifi_change)
		TRY(interface_set_flags(interface, (flags & mask) | (interface->flags & ~mask)));
	if (netlink_find(attributes, IFLA_MASTER, &value) == 0)
		TRY(set_master(interface, (int)netlink_u32_or(attributes, IFLA_MASTER, 0)));
	if (asked->port_data.left)
		TRY(interface->master
			    ? set_options(bridge_port_options, ethernet_of(interface)->port_options,
					  asked->port_data)
			    : -EOPNOTSUPP);
	return bridge_of(interface)
		       ? set_options(bridge_options, bridge_of(interface)->options, asked->data)
		       : 0;
}

static long change_link(const struct change *change, struct interface *interface)
{
	const struct link_request *asked = &change->asked;
	if (asked->data.at &&
	    (!interface->ops->kind || strcmp(asked->kind, interface->ops->kind) != 0))
		return -EOPNOTSUPP;
	if (change->destination && change->destination != interface->ns) {
		if (!interface->ops->kind || bridge_of(interface))
			return -EINVAL;
		bool is_taken = interface_by_name(change->destination, interface->name);
		interface_note_change(interface->ns, interface);
		TRY(interface_move(interface, change->destination,
				   is_taken && *asked->name ? asked->name : interface->name,
				   (int)netlink_u32_or(asked->attributes, IFLA_NEW_IFINDEX, 0)));
	}
	if (asked->info.ifi_index > 0 && *asked->name)
		TRY(interface_rename(interface, asked->name));
	return apply(asked, interface);
}

static long make(const struct change *change, const char *kind, struct net_ns *usual,
		 struct interface **out)
{
	const struct link_request *asked = &change->asked;
	struct net_ns *ns = change->destination ?: usual;
	char name[2 * IFNAMSIZ];
	snprintf(name, sizeof name, "%s%%d", kind);
	SCRATCH struct interface *made = NULL;
	TRY(link_new(ns, kind, &made));
	TRY(link_register(made, ns, *asked->name ? asked->name : name, asked->info.ifi_index));
	*out = MOVE(made);
	return 0;
}

// As on Linux, a veth's peer is made first.
static long create(const struct change *own, const struct change *of_peer)
{
	const char *kind = own->asked.kind;
	struct interface *interface = NULL, *peer = NULL;
	if (!strcmp(kind, "veth"))
		TRY(make(of_peer, kind, own->asked.home, &peer));
	long result = make(own, kind, own->asked.home, &interface);
	if (!result && peer) {
		veth_pair(interface, peer);
		result = apply(&of_peer->asked, peer);
	}
	result = result ?: apply(&own->asked, interface);
	if (result < 0 && (interface || peer))
		interface_remove(interface ?: peer);
	if (result == 0)
		interface_changed(interface);
	return result;
}

static long find_destination(struct netlink_request *request, struct cursor body,
			     struct net_ns **out)
{
	struct ifinfomsg info;
	netlink_take_fixed(&body, &info, sizeof info);
	TRY(rtnetlink_find_ns(request, body, IFLA_NET_NS_PID, IFLA_NET_NS_FD, out));
	return *out ? check_rights(request, *out) : 0;
}

// Namespaces are found first, since the lock is dropped meanwhile.
long rtnetlink_set_link(struct netlink_request *request)
{
	struct change own, of_peer = { .destination = NULL };
	struct cursor peer_body = { NULL };
	TRY(link_request_parse(request, request->body, &own.asked));
	if (!strcmp(own.asked.kind, "veth"))
		IGNORE(netlink_find(own.asked.data, VETH_INFO_PEER, &peer_body));
	TRY(find_destination(request, request->body, &own.destination));
	TRY(find_destination(request, peer_body, &of_peer.destination));
	TRY(link_request_parse(request, request->body, &own.asked));
	TRY(link_request_parse(request, peer_body, &of_peer.asked));
	if (own.destination)
		net_enter(own.destination);

	uint16_t flags =
		request->header.nlmsg_type == RTM_NEWLINK ? request->header.nlmsg_flags : 0;
	struct link_request sought = own.asked;
	if ((flags & NLM_F_EXCL) && own.destination)
		sought.home = own.destination;
	struct interface *interface;
	long found = link_request_find(&sought, &interface);
	if (found < 0 && request->header.nlmsg_type == RTM_NEWLINK)
		return flags & NLM_F_CREATE ? create(&own, &of_peer) : -ENODEV;
	TRY(found);
	if (flags & (NLM_F_EXCL | NLM_F_REPLACE))
		return flags & NLM_F_EXCL ? -EEXIST : -EOPNOTSUPP;
	return change_link(&own, interface);
}

long rtnetlink_delete_link(struct netlink_request *request)
{
	struct link_request asked;
	struct interface *interface;
	TRY(link_request_parse(request, request->body, &asked));
	TRY(link_request_find(&asked, &interface));
	if (!interface->ops->kind || asked.info.ifi_family == AF_BRIDGE)
		return -EOPNOTSUPP;
	interface_remove(interface);
	return 0;
}
