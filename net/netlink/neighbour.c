// Neighbours, and as those of AF_BRIDGE the stations that bridges know.
#include "net/link/bridge.h"
#include "net/netlink/rtnetlink.h"

#define REACHABLE_FOR (30 * SECOND)

static void describe(const struct neighbour *neighbour, struct netlink_answer *answer)
{
	const struct interface *interface = &neighbour->ethernet->interface;
	bool is_trusted = interface->ns->now < neighbour->trusted_until;
	struct ndmsg info = { .ndm_family = (uint8_t)ip_family(neighbour->address),
			      .ndm_ifindex = interface->index,
			      .ndm_state = neighbour->is_permanent ? NUD_PERMANENT
					   : !neighbour->known	   ? NUD_INCOMPLETE
					   : is_trusted		   ? NUD_REACHABLE
								   : NUD_STALE,
			      .ndm_type = RTN_UNICAST };
	answer_begin(answer, &info, sizeof info);
	answer_add_ip(answer, NDA_DST, neighbour->address);
	if (neighbour->known)
		answer_add(answer, NDA_LLADDR, neighbour->mac, ETH_ALEN);
}

static void show(struct netlink_request *request, const struct neighbour *neighbour)
{
	struct netlink_answer answer;
	describe(neighbour, &answer);
	netlink_emit(request, RTM_NEWNEIGH, &answer);
}

static void show_stations(struct netlink_request *request, struct bridge *bridge,
			  const struct list *stations)
{
	LIST_FOR_EACH(station, stations, struct station, node) {
		if (station_has_expired(bridge, station))
			continue;
		struct ndmsg info = { AF_BRIDGE, .ndm_ifindex = station->port->index,
				      .ndm_state = station->kind == STATION_LEARNT ? NUD_REACHABLE
						   : station->kind == STATION_STATIC
							   ? NUD_NOARP
							   : NUD_PERMANENT };
		struct netlink_answer answer;
		answer_begin(&answer, &info, sizeof info);
		answer_add(&answer, NDA_LLADDR, station->mac, ETH_ALEN);
		answer_add_u32(&answer, NDA_MASTER, (uint32_t)bridge->ethernet.interface.index);
		netlink_emit(request, RTM_NEWNEIGH, &answer);
	}
}

void rtnetlink_dump_neighbours(struct netlink_request *request, int family)
{
	struct cursor body = request->body;
	struct ndmsg info;
	netlink_take_fixed(&body, &info, sizeof info);
	int only = (int)netlink_u32_or(body, NDA_IFINDEX, 0);
	LIST_FOR_EACH(neighbour, &request->ns->neighbours, struct neighbour, all_node)
		if (ip_family(neighbour->address) == family && info.ndm_flags != NTF_PROXY &&
		    (!only || only == neighbour->ethernet->interface.index))
			show(request, neighbour);
	LIST_FOR_EACH(interface, &request->ns->interfaces, struct interface, node) {
		struct bridge *bridge = family == AF_BRIDGE ? bridge_of(interface) : NULL;
		if (bridge) {
			show_stations(request, bridge, &bridge->learnt);
			show_stations(request, bridge, &bridge->fixed);
		}
	}
}

struct wish {
	struct ndmsg info;
	struct interface *interface;
	struct ip_address address;
	const uint8_t *mac; // or NULL
};

static long parse(const struct netlink_request *request, struct wish *out)
{
	struct cursor body = request->body, mac;
	TRY(cur_bytes(&body, &out->info, sizeof out->info));
	out->interface = rtnetlink_interface(request, (uint32_t)out->info.ndm_ifindex);
	if (!out->interface)
		return out->info.ndm_ifindex ? -ENODEV : -EINVAL;
	if (!out->interface->ops->send_frame || (out->info.ndm_flags & NTF_PROXY))
		return -EOPNOTSUPP;
	out->mac =
		netlink_find(body, NDA_LLADDR, &mac) == 0 && mac.left >= ETH_ALEN ? mac.at : NULL;
	if (out->info.ndm_family == AF_BRIDGE)
		return out->mac ? 0 : -EINVAL;
	TRY(rtnetlink_find_ip(body, NDA_DST, out->info.ndm_family, &out->address));
	return ip_is_any(out->address) ? -EINVAL : 0;
}

// What the flags of RTM_NEWNEIGH say of an entry that does or does not exist.
static long check_flags(const struct netlink_request *request, bool exists)
{
	uint16_t flags = request->header.nlmsg_flags;
	if (request->header.nlmsg_type == RTM_DELNEIGH || !(flags & NLM_F_CREATE))
		return exists ? 0 : -ENOENT;
	return exists && (flags & NLM_F_EXCL) ? -EEXIST : 0;
}

static long change_station(const struct netlink_request *request, const struct wish *wish)
{
	struct interface *port = wish->interface;
	struct bridge *bridge = bridge_of(port->master ?: port);
	uint16_t state = wish->info.ndm_state;
	if (!bridge ||
	    (port->master && !(wish->info.ndm_flags & NTF_MASTER) && wish->info.ndm_flags))
		return -EOPNOTSUPP;
	struct station *known = station_find(bridge, wish->mac);
	TRY(check_flags(request, known));
	if (request->header.nlmsg_type == RTM_DELNEIGH) {
		station_forget(bridge, known);
		return 0;
	}
	if (!port->master && !(state & NUD_PERMANENT))
		return -EINVAL;
	return station_set(bridge, wish->mac, port,
			   state & NUD_PERMANENT ? STATION_PERMANENT
			   : state & NUD_NOARP	 ? STATION_STATIC
						 : STATION_LEARNT);
}

static void announce(const struct netlink_request *request, const struct neighbour *neighbour)
{
	struct netlink_answer answer;
	describe(neighbour, &answer);
	netlink_announce(request->ns, RTNLGRP_NEIGH, request->header.nlmsg_type, &answer);
}

// The host tells only of permanent ones.
long rtnetlink_change_neighbour(struct netlink_request *request)
{
	struct wish wish;
	TRY(parse(request, &wish));
	rtnetlink_note_change(request, wish.interface);
	if (wish.info.ndm_family == AF_BRIDGE)
		return change_station(request, &wish);
	struct ethernet *ethernet = ethernet_of(wish.interface);
	struct neighbour *known = neighbour_find(ethernet, wish.address);
	TRY(check_flags(request, known));
	if (request->header.nlmsg_type == RTM_DELNEIGH) {
		announce(request, known);
		neighbour_forget(known);
		return 0;
	}
	if (!wish.mac)
		return -EINVAL;
	uint16_t state = request->is_of_host ? NUD_PERMANENT : wish.info.ndm_state;
	TRY(neighbour_set(ethernet, wish.address, wish.mac,
			  state & (NUD_PERMANENT | NUD_NOARP) ? NEVER
			  : state & NUD_REACHABLE	      ? request->ns->now + REACHABLE_FOR
							      : 0));
	announce(request, neighbour_find(ethernet, wish.address));
	return 0;
}

long rtnetlink_get_neighbour(struct netlink_request *request)
{
	struct wish wish;
	TRY(parse(request, &wish));
	if (wish.info.ndm_family == AF_BRIDGE)
		return -EOPNOTSUPP;
	const struct neighbour *known = neighbour_find(ethernet_of(wish.interface), wish.address);
	if (known)
		show(request, known);
	return known ? 0 : -ENOENT;
}
