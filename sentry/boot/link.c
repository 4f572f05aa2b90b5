#include "sentry/boot/link.h"

#include <linux/rtnetlink.h>

#include "net/link/ethernet.h"
#include "net/netlink/netlink.h"

static long configure(struct net_ns *ns, struct cursor settings)
{
	NET_GUARD(ns);
	while (settings.left) {
		uint16_t type, len;
		struct cursor body;
		TRY(cur_le16(&settings, &type));
		TRY(cur_le16(&settings, &len));
		TRY(cur_split(&settings, len, &body));
		TRY(type == RTM_NEWADDR ? rtnetlink_add_address(ns, body, false)
					: rtnetlink_add_route(ns, body, 0));
	}
	return 0;
}

long container_add_link(struct container *container, const struct link_spec *spec, hostfd packets)
{
	OWNED_FD socket = packets;
	OWNED(namespaces) ns = container ? container_namespaces(container) : NULL;
	if (!ns)
		return -ESRCH;
	struct ethernet_spec ethernet = { .index = spec->index, .mtu = spec->mtu };
	memcpy(ethernet.name, spec->name, sizeof ethernet.name);
	memcpy(ethernet.mac, spec->mac, sizeof ethernet.mac);
	struct interface *interface;
	TRY(ethernet_attach(ns->net, hostfd_move(&socket), &ethernet, &interface));
	return configure(ns->net, cursor_of(spec->settings, spec->settings_len));
}
