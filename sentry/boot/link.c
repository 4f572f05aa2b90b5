#include "sentry/boot/link.h"

#include "net/link/ethernet.h"
#include "net/netfilter/host.h"
#include "net/netlink/netlink.h"
#include "sentry/namespace/namespaces.h"

static long configure(struct net_ns *ns, int index, struct cursor changes)
{
	NET_GUARD(ns);
	struct nlmsghdr header;
	struct cursor body;
	long failure = 0;
	while (netlink_next(&changes, &header, &body))
		if (header.nlmsg_type == HOST_NFTABLES)
			failure = netfilter_follow_host(ns, body) ?: failure;
		else
			failure = rtnetlink_follow_host(ns, header.nlmsg_type, body) ?: failure;
	// The loopback has the routes and rules that forbid, and no packet may get past one that is
	// missing.
	if (failure && index == LOOPBACK_INDEX)
		LIST_FOR_EACH(interface, &ns->interfaces, struct interface, node)
			if (interface_is_given(interface))
				IGNORE(interface_set_up(interface, false));
	return failure;
}

// Once it is down, a busy sender cannot keep its socket in use.
static struct interface *take_down(struct net_ns *ns, int index)
{
	NET_GUARD(ns);
	struct interface *interface = interface_by_host_index(ns, index);
	return interface && interface != ns->loopback && interface_set_up(interface, false) == 0 ? interface : NULL;
}

static void remove_link(struct net_ns *ns, int index)
{
	struct interface *interface = take_down(ns, index);
	if (interface)
		ethernet_detach(interface);
}

static void note_link(struct container *container, int index, bool is_present)
{
	GUARD(&container->lock);
	for (int *at = container->links; at < container->links + MEMBER_LINKS_MAX; at++) {
		if (*at == (is_present ? 0 : index)) {
			*at = is_present ? index : 0;
			return;
		}
	}
}

void container_remove_links(struct container *container, struct net_ns *ns)
{
	for (int i = 0; i < MEMBER_LINKS_MAX && container->fork_server; i++) {
		mutex_lock(&container->lock);
		int index = container->links[i];
		container->links[i] = 0;
		mutex_unlock(&container->lock);
		if (index)
			remove_link(ns, index);
	}
}

long container_change_link(struct container *container, const struct link_spec *spec,
			   hostfd packets)
{
	OWNED_FD socket = packets;
	OWNED(namespaces) ns = container ? container_namespaces(container) : NULL;
	if (!ns)
		return 0;
	if (spec->is_gone) {
		note_link(container, spec->index, false);
		remove_link(ns->net, spec->index);
	}
	if (socket.raw >= 0) {
		struct interface *interface;
		struct ethernet_spec ethernet = { .index = spec->index, .mtu = spec->mtu };
		memcpy(ethernet.name, spec->name, sizeof ethernet.name);
		memcpy(ethernet.mac, spec->mac, sizeof ethernet.mac);
		TRY(ethernet_attach(ns->net, hostfd_move(&socket), &ethernet, &interface));
		note_link(container, spec->index, true);
	}
	return configure(ns->net, spec->index, cursor_of(spec->changes, spec->changes_len));
}
