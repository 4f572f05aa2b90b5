// The hardware addresses of the hosts on a link. One that has not been confirmed lately is still
// used, while it is asked for again. The least recently used gives way at the limit. A permanent
// one is never asked for, changed or evicted.
#include "net/link/frame.h"

enum { NEIGHBOURS_MAX = 1024, HELD_BYTES_MAX = 1 << 20, HELD_COST = 256 };
enum { UNICAST_TRIES = 3, BROADCAST_TRIES = 3 };
#define REACHABLE_TIME (30 * SECOND)
#define RETRY_TIME SECOND

static uint64_t hash_of(struct ip_address address)
{
	return hash_bytes(&address, sizeof address, 0);
}

struct neighbour *neighbour_find(struct ethernet *ethernet, struct ip_address address)
{
	HASH_FOR_EACH(neighbour, &ethernet->neighbours, hash_of(address), struct neighbour,
		      hash_node)
		if (ip_equal(neighbour->address, address))
			return neighbour;
	return NULL;
}

static struct packet *take_held(struct neighbour *neighbour)
{
	struct packet *packet = LIST_FIRST_ITEM(&neighbour->held, struct packet, node);
	if (packet) {
		list_remove(&neighbour->held, &packet->node);
		neighbour->ethernet->held_bytes -= packet->payload.len + HELD_COST;
	}
	return packet;
}

void neighbour_forget(struct neighbour *neighbour)
{
	struct ethernet *ethernet = neighbour->ethernet;
	for (struct packet *packet; (packet = take_held(neighbour));)
		packet_put(packet);
	net_timer_set(ethernet->interface.ns, &neighbour->retry, NEVER);
	hash_remove(&ethernet->neighbours, &neighbour->hash_node);
	list_remove(&ethernet->neighbours_by_age, &neighbour->age_node);
	list_remove(&ethernet->interface.ns->neighbours, &neighbour->all_node);
	ethernet->permanent_count -= neighbour->is_permanent;
	mem_free(neighbour);
}

void neighbours_forget(struct ethernet *ethernet, bool permanent_too)
{
	LIST_FOR_EACH(neighbour, &ethernet->interface.ns->neighbours, struct neighbour, all_node)
		if (neighbour->ethernet == ethernet && (permanent_too || !neighbour->is_permanent))
			neighbour_forget(neighbour);
}

// The entry is removed first, because the ICMP error may be routed to this link and change the
// table.
static void give_up(struct net_ns *ns, struct neighbour *neighbour)
{
	struct list undelivered = { 0 };
	for (struct packet *packet; (packet = take_held(neighbour));) {
		packet->interface = &neighbour->ethernet->interface;
		list_append(&undelivered, &packet->node);
	}
	neighbour_forget(neighbour);
	LIST_FOR_EACH(packet, &undelivered, struct packet, node) {
		icmp_send_error(ns, packet, ICMP_NO_HOST);
		packet_put(packet);
	}
}

static void ask(struct net_ns *ns, struct net_timer *retry)
{
	struct neighbour *neighbour = container_of(retry, struct neighbour, retry);
	if (neighbour->known && neighbour->tries == UNICAST_TRIES) {
		neighbour->known = false;
		neighbour->tries = 0;
	} else if (neighbour->tries == BROADCAST_TRIES) {
		give_up(ns, neighbour);
		return;
	}
	neighbour->tries++;
	net_timer_set(ns, retry, ns->now + RETRY_TIME);
	discovery_solicit(neighbour->ethernet, neighbour->address,
			  neighbour->known ? neighbour->mac : NULL);
}

static struct neighbour *find_or_add(struct ethernet *ethernet, struct ip_address address)
{
	struct neighbour *neighbour = neighbour_find(ethernet, address);
	if (neighbour && neighbour->is_permanent)
		return neighbour;
	if (!neighbour) {
		if (ethernet->neighbours.count - ethernet->permanent_count == NEIGHBOURS_MAX)
			neighbour_forget(container_of(ethernet->neighbours_by_age.first,
						      struct neighbour, age_node));
		neighbour = NEW(ethernet->interface.ns->account, struct neighbour);
		if (!neighbour)
			return NULL;
		*neighbour = (struct neighbour){ .ethernet = ethernet, address, .retry.fire = ask };
		hash_insert(&ethernet->neighbours, &neighbour->hash_node, hash_of(address));
		list_append(&ethernet->interface.ns->neighbours, &neighbour->all_node);
	}
	list_remove(&ethernet->neighbours_by_age, &neighbour->age_node);
	list_append(&ethernet->neighbours_by_age, &neighbour->age_node);
	return neighbour;
}

static void hold(struct neighbour *neighbour, const struct packet *packet)
{
	struct ethernet *ethernet = neighbour->ethernet;
	// A flood for hosts that never answer must not cost a real one its first packet.
	bool fits = ethernet->held_bytes < HELD_BYTES_MAX ||
		    (list_is_empty(&neighbour->held) && packet->payload.len <= ETH_DATA_LEN);
	struct packet *copy = fits ? packet_clone(ethernet->interface.ns->account, packet) : NULL;
	if (!copy) {
		ethernet->interface.sent.dropped++;
		return;
	}
	list_append(&neighbour->held, &copy->node);
	ethernet->held_bytes += copy->payload.len + HELD_COST;
}

void neighbour_send(struct ethernet *ethernet, const struct packet *packet,
		    struct ip_address next_hop)
{
	struct net_ns *ns = ethernet->interface.ns;
	struct neighbour *neighbour = find_or_add(ethernet, next_hop);
	if (!neighbour)
		return;
	if (neighbour->known)
		ethernet_send_packet(ethernet, packet, neighbour->mac);
	else
		hold(neighbour, packet);
	if (ns->now >= neighbour->trusted_until && !net_timer_is_set(&neighbour->retry))
		ask(ns, &neighbour->retry);
}

void neighbour_learn(struct ethernet *ethernet, struct ip_address address, const uint8_t *mac,
		     bool creates, bool solicited)
{
	struct net_ns *ns = ethernet->interface.ns;
	if (ip_is_any(address) || ip_is_multicast(address) || (mac && (mac[0] & 1)))
		return;
	struct neighbour *neighbour =
		(creates && mac ? find_or_add : neighbour_find)(ethernet, address);
	if (!neighbour || neighbour->is_permanent || (!mac && !neighbour->known))
		return;
	// Anyone can announce a new MAC address, so it is verified when it is next used.
	if (mac && memcmp(neighbour->mac, mac, ETH_ALEN) != 0)
		neighbour->trusted_until = 0;
	if (mac)
		memcpy(neighbour->mac, mac, ETH_ALEN);
	if (solicited || !neighbour->known) {
		neighbour->trusted_until = ns->now + REACHABLE_TIME;
		neighbour->tries = 0;
		net_timer_set(ns, &neighbour->retry, NEVER);
	}
	neighbour->known = true;
	for (struct packet *packet; (packet = take_held(neighbour)); packet_put(packet))
		ethernet_send_packet(ethernet, packet, neighbour->mac);
}

long neighbour_set(struct ethernet *ethernet, struct ip_address address, const uint8_t *mac,
		   int64_t trusted_until)
{
	struct neighbour *old = neighbour_find(ethernet, address);
	if (old)
		neighbour_forget(old);
	if (ethernet->permanent_count == NEIGHBOURS_MAX)
		return -ENOBUFS;
	struct neighbour *neighbour = find_or_add(ethernet, address);
	if (!neighbour)
		return -ENOMEM;
	memcpy(neighbour->mac, mac, ETH_ALEN);
	neighbour->known = true;
	neighbour->trusted_until = trusted_until;
	neighbour->is_permanent = trusted_until == NEVER;
	if (neighbour->is_permanent) {
		list_remove(&ethernet->neighbours_by_age, &neighbour->age_node);
		ethernet->permanent_count++;
	}
	return 0;
}
