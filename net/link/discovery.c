// The messages of ARP (RFC 826) and of neighbour discovery (RFC 4861). Addresses and routes are
// given to the stack, so it ignores router advertisements and redirects.
#include <net/if_arp.h>
#include <netinet/icmp6.h>

#include "net/link/frame.h"

enum { ARP_SIZE = 28, DISCOVERY_SIZE = 32, ONE_HOP = 255, OPTION_UNIT = 8, CHECKSUM_AT = 2 };
enum { ADVERT_OF_ROUTER = 0x80, ADVERT_SOLICITED = 0x40, ADVERT_OVERRIDES = 0x20 };

static const uint8_t ipv4_on_ethernet[] = { 0, ARPHRD_ETHER, ETHERTYPE_IP >> 8, 0, ETH_ALEN, 4 };
static const uint8_t nobody[ETH_ALEN];

// `mac` is NULL for everyone.
static long send_arp(struct ethernet *ethernet, uint16_t operation, struct ip_address from,
		     struct ip_address to, const uint8_t *mac)
{
	uint8_t bytes[ARP_SIZE], everyone[ETH_ALEN];
	struct writer out = writer_of(bytes, sizeof bytes);
	TRY(put_bytes(&out, ipv4_on_ethernet, sizeof ipv4_on_ethernet));
	TRY(put_be16(&out, operation));
	TRY(put_bytes(&out, ethernet->interface.mac, ETH_ALEN));
	TRY(put_ip(&out, from));
	TRY(put_bytes(&out, mac ? mac : nobody, ETH_ALEN));
	TRY(put_ip(&out, to));
	ethernet_group_mac(ip_from_v4(INADDR_BROADCAST), everyone);
	ethernet_send_arp(ethernet, cursor_of(bytes, out.len), mac ? mac : everyone);
	return 0;
}

// As arp_ignore and proxy_arp have it.
static bool answers_for(struct interface *interface, struct ip_address from, struct ip_address to)
{
	enum { IF_ON_LINK = 1, IF_IN_NETWORK, NOT_AT_ALL = 8 };
	struct net_ns *ns = interface->ns;
	int mode = interface_conf(interface, CONF4_arp_ignore);
	const struct interface_address *here = address_find(ns, interface, to);
	if (mode == IF_IN_NETWORK && here)
		return ip_is_any(from) || ip_in_network(from, here->peer, here->prefix);
	if (address_owner(ns, to))
		return mode != NOT_AT_ALL && (here || !mode || mode > IF_IN_NETWORK);
	struct egress egress;
	return interface_conf(interface, CONF4_proxy_arp) && interface->conf[CONF4_forwarding] &&
	       !ip_is_any(from) && !ip_equal(from, to) && route_find(ns, to, 0, &egress) == 0 &&
	       egress.interface != interface;
}

long discovery_receive_arp(struct ethernet *ethernet, struct cursor message)
{
	uint8_t kind[sizeof ipv4_on_ethernet], mac[ETH_ALEN];
	uint16_t operation;
	struct ip_address from, to;
	TRY(cur_bytes(&message, kind, sizeof kind));
	TRY(cur_be16(&message, &operation));
	TRY(cur_bytes(&message, mac, sizeof mac));
	TRY(cur_ip(&message, true, &from));
	TRY(cur_skip(&message, ETH_ALEN));
	TRY(cur_ip(&message, true, &to));
	if (memcmp(kind, ipv4_on_ethernet, sizeof kind) || ip_is_loopback(to))
		return -EPROTO;
	struct interface *interface = &ethernet->interface;
	if ((interface->flags & IFF_NOARP) || address_owner(interface->ns, from))
		return 0;
	bool asked = operation == ARPOP_REQUEST && answers_for(interface, from, to);
	bool is_announced = ip_equal(from, to) && interface_conf(interface, CONF4_arp_accept);
	neighbour_learn(ethernet, from, mac, asked || is_announced,
			operation == ARPOP_REPLY && address_owner(interface->ns, to));
	return asked ? send_arp(ethernet, ARPOP_REPLY, to, from, mac) : 0;
}

struct discovery {
	uint8_t type, flags;
	struct ip_address target;
};

static long build(const struct ethernet *ethernet, struct discovery message, struct ip_address from,
		  struct ip_address to, struct packet *out)
{
	*out = (struct packet){ .source = from,
				.destination = to,
				.protocol = IPPROTO_ICMPV6,
				.ttl = ONE_HOP,
				.header_len = DISCOVERY_SIZE };
	struct writer body = writer_of(out->header, DISCOVERY_SIZE);
	TRY(put_be32(&body, (uint32_t)message.type << 24));
	TRY(put_be32(&body, (uint32_t)message.flags << 24));
	TRY(put_ip(&body, message.target));
	TRY(put_u8(&body, message.type == ND_NEIGHBOR_SOLICIT ? ND_OPT_SOURCE_LINKADDR
							      : ND_OPT_TARGET_LINKADDR));
	TRY(put_u8(&body, 1));
	TRY(put_bytes(&body, ethernet->interface.mac, ETH_ALEN));
	uint16_t checksum = packet_checksum(out);
	memcpy(out->header + CHECKSUM_AT, &checksum, sizeof checksum);
	return 0;
}

void discovery_solicit(struct ethernet *ethernet, struct ip_address target, const uint8_t *mac)
{
	struct ip_address from = route_source(&ethernet->interface, target, target);
	if (ip_is_v4(target)) {
		IGNORE(send_arp(ethernet, ARPOP_REQUEST, from, target, mac));
		return;
	}
	struct ip_address group = { .bytes = { 0xff, 2, [11] = 1, 0xff, target.bytes[13],
					       target.bytes[14], target.bytes[15] } };
	uint8_t group_mac[ETH_ALEN];
	ethernet_group_mac(group, group_mac);
	struct packet packet;
	if (build(ethernet, (struct discovery){ ND_NEIGHBOR_SOLICIT, 0, target }, from,
		  mac ? target : group, &packet) == 0)
		ethernet_send_packet(ethernet, &packet, mac ? mac : group_mac);
}

// Leaves *mac alone if there is no such option.
static long find_mac(struct cursor options, uint8_t wanted, const uint8_t **mac)
{
	while (options.left) {
		uint8_t type, units;
		struct cursor value;
		TRY(cur_u8(&options, &type));
		TRY(cur_u8(&options, &units));
		TRY(cur_split(&options, (size_t)units * OPTION_UNIT - 2, &value));
		if (type == wanted)
			*mac = value.at;
	}
	return 0;
}

long discovery_receive_icmp(struct ethernet *ethernet, const struct packet *packet)
{
	struct interface *interface = &ethernet->interface;
	struct cursor body = packet_head(packet);
	struct discovery message;
	uint8_t code;
	TRY(cur_u8(&body, &message.type));
	TRY(cur_u8(&body, &code));
	TRY(cur_skip(&body, sizeof(uint16_t)));
	TRY(cur_u8(&body, &message.flags));
	TRY(cur_skip(&body, 3));
	TRY(cur_ip(&body, false, &message.target));
	bool solicits = message.type == ND_NEIGHBOR_SOLICIT;
	if (code || packet->ttl != ONE_HOP || (!solicits && message.type != ND_NEIGHBOR_ADVERT))
		return -EPROTO;
	const uint8_t *mac = NULL;
	TRY(find_mac(body, solicits ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR, &mac));
	if (!solicits) {
		neighbour_learn(ethernet, message.target, mac, false,
				message.flags & ADVERT_SOLICITED);
		return 0;
	}
	if (!address_find(interface->ns, interface, message.target))
		return 0;
	neighbour_learn(ethernet, packet->source, mac, true, false);
	// A sender without an address is doing duplicate address detection.
	bool probe = ip_is_any(packet->source);
	struct ip_address to = probe ? IPV6_ALL_NODES : packet->source;
	message.type = ND_NEIGHBOR_ADVERT;
	message.flags = ADVERT_OVERRIDES | (probe ? 0 : ADVERT_SOLICITED) |
			(interface->conf[CONF6_forwarding] ? ADVERT_OF_ROUTER : 0);
	struct packet advert;
	TRY(build(ethernet, message, message.target, to, &advert));
	interface->ops->transmit(interface, &advert, to);
	return 0;
}
