// Packets for other hosts. They are whole by now, so one that is too big for the next link is cut
// up again.
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "net/ip/ip.h"

static void refuse(struct net_ns *ns, const struct packet *packet, long error)
{
	bool v4 = packet_is_v4(packet);
	count_packet(ns, packet, IP_IN_NO_ROUTES);
	if (error == -ENETUNREACH)
		icmp_send_unreachable(ns, packet,
				      v4 ? ICMP_NET_UNREACH : ICMP6_DST_UNREACH_NOROUTE);
	else if (error == -EHOSTUNREACH)
		icmp_send_unreachable(ns, packet,
				      v4 ? ICMP_HOST_UNREACH : ICMP6_DST_UNREACH_NOROUTE);
	else if (error == -EACCES)
		icmp_send_unreachable(ns, packet, v4 ? ICMP_PKT_FILTERED : ICMP6_DST_UNREACH_ADMIN);
}

static bool may_forward(const struct net_ns *ns, const struct packet *packet)
{
	bool is_on = packet_is_v4(packet) ? packet->interface->conf[CONF4_forwarding]
					  : ns->settings.conf_of_all[CONF6_forwarding];
	return is_on && !(packet->link.to[0] & 1) && !ip_is_any(packet->source) &&
	       !ip_is_any(packet->destination) && !ip_needs_scope(packet->source) &&
	       !ip_needs_scope(packet->destination);
}

static void send_on(struct net_ns *ns, struct packet *packet, struct egress *egress)
{
	if (packet->ttl <= 1) {
		count_packet(ns, packet, IP_IN_HEADER_ERRORS);
		icmp_send_expired(ns, packet);
		return;
	}
	// The link that it came by may have left the checksum unfinished.
	if (packet->verified && packet_pull(packet) < 0)
		packet->segment_size = 0;
	if (packet->dont_fragment && packet_wire_size(packet) > egress->mtu) {
		count_packet(ns, packet, IP_FRAGMENT_FAILURES);
		icmp_send_too_big(ns, packet, egress->mtu);
		return;
	}
	packet->ttl--;
	packet->stands_in = false;
	packet->link = (struct link_header){ 0 };
	if (ip_filter(ns, HOOK_FORWARD, packet, egress) < 0 ||
	    ip_filter(ns, HOOK_POSTROUTING, packet, egress) < 0)
		return;
	count_packet(ns, packet, IP_FORWARDED);
	IGNORE(ip_output(ns, packet, egress));
}

bool ip_forward(struct net_ns *ns, struct packet *packet)
{
	struct egress egress;
	struct route_key key = route_key_of(packet);
	key.incoming = packet->interface;
	long routed = route_find_for(ns, &key, &egress);
	if (routed == 0 && egress.is_local)
		return false;
	if (!may_forward(ns, packet))
		count_packet(ns, packet, IP_IN_ADDRESS_ERRORS);
	else if (routed < 0)
		refuse(ns, packet, routed);
	else
		send_on(ns, packet, &egress);
	return true;
}
