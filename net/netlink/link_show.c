// What netlink tells of interfaces.
#include <linux/if_tun.h>
#include <net/if_arp.h>

#include "net/core/nsid.h"
#include "net/link/bridge.h"
#include "net/link/tun.h"
#include "net/netlink/link.h"

enum { BURST_SIZE = 65536, BURST_SEGMENTS = 65535, PORT_DISABLED = 0, PORT_FORWARDING = 3 };

static void add_counters(const struct interface *interface, struct netlink_answer *answer)
{
	const struct link_counters *in = &interface->received, *out = &interface->sent;
	struct rtnl_link_stats64 counters = { in->packets,
					      out->packets,
					      in->bytes,
					      out->bytes,
					      .rx_dropped = in->dropped,
					      .tx_dropped = out->dropped };
	struct rtnl_link_stats short_counters = { in->packets,
						  out->packets,
						  in->bytes,
						  out->bytes,
						  .rx_dropped = in->dropped,
						  .tx_dropped = out->dropped };
	answer_add(answer, IFLA_STATS64, &counters, sizeof counters);
	answer_add(answer, IFLA_STATS, &short_counters, sizeof short_counters);
}

static void add_options(const struct bridge_option *option, const uint32_t *values,
			struct netlink_answer *answer)
{
	for (; option->name; option++)
		answer_add(answer, option->type, &(uint32_t){ htole32(values[option->type]) },
			   option->size);
}

static void add_port(struct interface *port, uint16_t type, struct netlink_answer *answer)
{
	const struct ethernet *ethernet = ethernet_of(port);
	size_t nest = answer_nest(answer, type);
	answer_add_u8(answer, IFLA_BRPORT_STATE,
		      bridge_port_forwards(port) ? PORT_FORWARDING : PORT_DISABLED);
	add_options(bridge_port_options, ethernet->port_options, answer);
	answer_add(answer, IFLA_BRPORT_NO, &ethernet->port_number, sizeof ethernet->port_number);
	answer_end_nest(answer, nest);
}

static void add_tun(const struct tun *tun, struct netlink_answer *answer)
{
	answer_add_u8(answer, IFLA_TUN_TYPE, tun->flags & (IFF_TUN | IFF_TAP));
	if (tun->owner != (uid_t)TUN_NO_ID)
		answer_add_u32(answer, IFLA_TUN_OWNER, tun->owner);
	if (tun->group != (gid_t)TUN_NO_ID)
		answer_add_u32(answer, IFLA_TUN_GROUP, tun->group);
	answer_add_u8(answer, IFLA_TUN_PI, !(tun->flags & IFF_NO_PI));
	answer_add_u8(answer, IFLA_TUN_VNET_HDR, !!(tun->flags & IFF_VNET_HDR));
	answer_add_u8(answer, IFLA_TUN_PERSIST, !!(tun->flags & IFF_PERSIST));
	answer_add_u8(answer, IFLA_TUN_MULTI_QUEUE, !!(tun->flags & IFF_MULTI_QUEUE));
}

static void add_kind(struct interface *interface, struct netlink_answer *answer)
{
	size_t info = answer_nest(answer, IFLA_LINKINFO);
	answer_add_string(answer, IFLA_INFO_KIND, interface->ops->kind);
	if (bridge_of(interface) || tun_of(interface)) {
		size_t data = answer_nest(answer, IFLA_INFO_DATA);
		if (bridge_of(interface))
			add_options(bridge_options, bridge_of(interface)->options, answer);
		else
			add_tun(tun_of(interface), answer);
		answer_end_nest(answer, data);
	}
	if (interface->master) {
		answer_add_string(answer, IFLA_INFO_SLAVE_KIND, "bridge");
		add_port(interface, IFLA_INFO_SLAVE_DATA, answer);
	}
	answer_end_nest(answer, info);
}

// What is told both of an interface and of a bridge's port. `viewer` is the asker's namespace.
static void begin(const struct interface *interface, struct net_ns *viewer, uint8_t family,
		  struct netlink_answer *answer)
{
	struct ifinfomsg info = { family, .ifi_type = interface->type,
				  .ifi_index = interface->index,
				  .ifi_flags = interface_flags(interface) };
	answer_begin(answer, &info, sizeof info);
	answer_add_string(answer, IFLA_IFNAME, interface->name);
	answer_add_u8(answer, IFLA_OPERSTATE, interface_state(interface));
	answer_add_u32(answer, IFLA_MTU, interface->mtu);
	if (interface->type != ARPHRD_NONE)
		answer_add(answer, IFLA_ADDRESS, interface->mac, ETH_ALEN);
	if (interface->master)
		answer_add_u32(answer, IFLA_MASTER, (uint32_t)interface->master->index);
	const struct interface *peer = interface->peer;
	if (peer)
		answer_add_u32(answer, IFLA_LINK, (uint32_t)peer->index);
	if (peer && peer->ns != interface->ns)
		answer_add_u32(answer, IFLA_LINK_NETNSID,
			       (uint32_t)rtnetlink_nsid_for(viewer, peer->ns));
}

static void describe(struct interface *interface, struct net_ns *viewer,
		     struct netlink_answer *answer)
{
	static const uint8_t everyone[ETH_ALEN] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff };
	bool is_loopback = interface->flags & IFF_LOOPBACK;
	begin(interface, viewer, AF_UNSPEC, answer);
	answer_add_u32(answer, IFLA_TXQLEN, interface->queue_length);
	answer_add_u8(answer, IFLA_LINKMODE, 0);
	answer_add_u32(answer, IFLA_MIN_MTU, is_loopback ? 0 : IPV4_MTU_MIN);
	answer_add_u32(answer, IFLA_MAX_MTU, is_loopback ? 0 : interface->mtu_max);
	answer_add_u32(answer, IFLA_GROUP, interface->group);
	answer_add_u32(answer, IFLA_PROMISCUITY,
		       (uint32_t)interface->promiscuity + !!(interface->flags & IFF_PROMISC) +
			       !!interface->master);
	answer_add_u32(answer, IFLA_NUM_TX_QUEUES, 1);
	answer_add_u32(answer, IFLA_NUM_RX_QUEUES, 1);
	answer_add_u32(answer, IFLA_GSO_MAX_SEGS, BURST_SEGMENTS);
	answer_add_u32(answer, IFLA_GSO_MAX_SIZE, BURST_SIZE);
	answer_add_u8(answer, IFLA_CARRIER, interface->carrier);
	answer_add_u32(answer, IFLA_CARRIER_CHANGES, interface->carrier_changes);
	answer_add_string(answer, IFLA_QDISC, interface->flags & IFF_UP ? "noqueue" : "noop");
	if (*interface->alias)
		answer_add_string(answer, IFLA_IFALIAS, interface->alias);
	if (interface->type != ARPHRD_NONE)
		answer_add(answer, IFLA_BROADCAST, is_loopback ? interface->mac : everyone,
			   ETH_ALEN);
	add_counters(interface, answer);
	if (interface->ops->kind)
		add_kind(interface, answer);
	if (viewer != interface->ns)
		answer_add_u32(answer, IFLA_TARGET_NETNSID,
			       (uint32_t)nsid_of(viewer, interface->ns));
	size_t families = answer_nest(answer, IFLA_AF_SPEC), ipv6 = answer_nest(answer, AF_INET6);
	answer_add_u8(answer, IFLA_INET6_ADDR_GEN_MODE,
		      (uint8_t)interface->conf[CONF6_addr_gen_mode]);
	answer_end_nest(answer, ipv6);
	answer_end_nest(answer, families);
}

void rtnetlink_announce_link(struct interface *interface, bool exists)
{
	struct netlink_answer answer;
	describe(interface, interface->ns, &answer);
	netlink_announce(interface->ns, RTNLGRP_LINK, exists ? RTM_NEWLINK : RTM_DELLINK, &answer);
}

static void show(struct netlink_request *request, struct interface *interface, bool as_port)
{
	struct netlink_answer answer;
	if (as_port) {
		begin(interface, request->ns, AF_BRIDGE, &answer);
		add_port(interface, IFLA_PROTINFO | NLA_F_NESTED, &answer);
	} else {
		describe(interface, request->ns, &answer);
	}
	netlink_emit(request, RTM_NEWLINK, &answer);
}

long rtnetlink_get_link(struct netlink_request *request)
{
	struct link_request asked;
	TRY(link_request_parse(request, request->body, &asked));
	if (!request->is_dump) {
		struct interface *interface;
		TRY(link_request_find(&asked, &interface));
		show(request, interface, false);
		return 0;
	}
	bool lists_ports = asked.info.ifi_family == AF_BRIDGE;
	int master = (int)netlink_u32_or(asked.attributes, IFLA_MASTER, 0);
	LIST_FOR_EACH(interface, &asked.home->interfaces, struct interface, node) {
		int own_master = interface->master ? interface->master->index : -1;
		if ((!lists_ports || interface->master) && (!master || master == own_master) &&
		    (!*asked.kind ||
		     (interface->ops->kind && !strcmp(asked.kind, interface->ops->kind))))
			show(request, interface, lists_ports);
	}
	return 0;
}
