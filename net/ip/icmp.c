// ICMP and ICMPv6: echoes and errors.
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "net/ip/ip.h"

enum { ICMP_HEADER = 8, ICMP_CHECKSUM_AT = 2, IPV4_ERROR_SIZE = 576, ERROR_BURST = 50 };
#define ERROR_INTERVAL MILLISECOND

struct icmp_header {
	uint8_t type, code;
	uint32_t info;
};

static void answer(struct net_ns *ns, const struct packet *cause, struct icmp_header header,
		   struct slice body)
{
	struct packet reply = { .source = cause->to_group ? IPV6_ANY : cause->destination,
				.destination = cause->source,
				.protocol = icmp_protocol(packet_is_v4(cause)),
				.header_len = ICMP_HEADER,
				.header = { header.type, header.code },
				.payload = body };
	struct egress egress;
	if (cause->to_group && route_find(ns, cause->source, cause->interface->index, &egress) == 0)
		reply.source = egress.source;
	if (ip_is_any(reply.source) || ip_is_any(reply.destination))
		return;
	uint32_t info = htobe32(header.info);
	memcpy(reply.header + ICMP_HEADER - sizeof info, &info, sizeof info);
	uint16_t checksum = packet_checksum(&reply);
	memcpy(reply.header + ICMP_CHECKSUM_AT, &checksum, sizeof checksum);
	ip_send_reply(ns, &reply, cause);
}

bool icmp_is_error(bool v4, uint8_t type)
{
	return v4 ? type == ICMP_DEST_UNREACH || type == ICMP_TIME_EXCEEDED ||
			       type == ICMP_PARAMETERPROB
		  : !(type & ICMP6_INFOMSG_MASK);
}

static bool may_send_error(struct net_ns *ns, const struct packet *cause)
{
	bool v4 = packet_is_v4(cause);
	struct cursor head = packet_head(cause);
	uint8_t type;
	if (cause->to_group || cause->fragment_offset ||
	    (cause->protocol == icmp_protocol(v4) &&
	     (cur_u8(&head, &type) < 0 || icmp_is_error(v4, type))))
		return false;
	if (address_owner(ns, cause->source))
		return true;
	int64_t spent = MAX(ns->icmp_budget_at, ns->now - ERROR_BURST * ERROR_INTERVAL);
	if (spent >= ns->now)
		return false;
	ns->icmp_budget_at = spent + ERROR_INTERVAL;
	return true;
}

static void send_error(struct net_ns *ns, const struct packet *cause, struct icmp_header header,
		       struct ip_address source)
{
	OWNED_SLICE(quote);
	if (!may_send_error(ns, cause) || packet_flatten(ns->account, cause, true, &quote) < 0)
		return;
	size_t room =
		packet_is_v4(cause) ? IPV4_ERROR_SIZE - IPV4_HEADER : IPV6_MTU_MIN - IPV6_HEADER;
	struct packet addressed = *cause;
	addressed.destination = source;
	addressed.tracking.is_refused = true;
	answer(ns, &addressed, header, slice_part(quote, 0, MIN(quote.len, room - ICMP_HEADER)));
}

void icmp_send_error(struct net_ns *ns, const struct packet *cause, enum icmp_error error)
{
	enum { NEXT_HEADER_AT = 6 };
	static const struct icmp_header headers[][2] = {
		[ICMP_NO_PORT] = { { ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_NOPORT },
				   { ICMP_DEST_UNREACH, ICMP_PORT_UNREACH } },
		[ICMP_NO_PROTOCOL] = { { ICMP6_PARAM_PROB, ICMP6_PARAMPROB_NEXTHEADER,
					 NEXT_HEADER_AT },
				       { ICMP_DEST_UNREACH, ICMP_PROT_UNREACH } },
		[ICMP_NO_HOST] = { { ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_ADDR },
				   { ICMP_DEST_UNREACH, ICMP_HOST_UNREACH } },
		[ICMP_FORBIDDEN] = { { ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_ADMIN },
				     { ICMP_DEST_UNREACH, ICMP_PKT_FILTERED } },
	};
	struct icmp_header header = headers[error][packet_is_v4(cause)];
	if (error == ICMP_NO_HOST)
		icmp_send_unreachable(ns, cause, header.code);
	else
		send_error(ns, cause, header, cause->destination);
}

// It comes from the address that the cause was for, or else from the one that is nearest its
// sender.
static void send_own_error(struct net_ns *ns, const struct packet *cause, struct icmp_header header)
{
	struct egress back;
	if (address_owner(ns, cause->destination))
		send_error(ns, cause, header, cause->destination);
	else if (route_find(ns, cause->source, 0, &back) == 0)
		send_error(ns, cause, header, back.source);
}

void icmp_send_unreachable(struct net_ns *ns, const struct packet *cause, uint8_t code)
{
	uint8_t type = packet_is_v4(cause) ? ICMP_DEST_UNREACH : ICMP6_DST_UNREACH;
	send_own_error(ns, cause, (struct icmp_header){ type, code });
}

void icmp_send_expired(struct net_ns *ns, const struct packet *cause)
{
	uint8_t type = packet_is_v4(cause) ? ICMP_TIME_EXCEEDED : ICMP6_TIME_EXCEEDED;
	send_own_error(ns, cause, (struct icmp_header){ type });
}

void icmp_send_too_big(struct net_ns *ns, const struct packet *cause, unsigned mtu)
{
	send_own_error(ns, cause,
		       packet_is_v4(cause)
			       ? (struct icmp_header){ ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED, mtu }
			       : (struct icmp_header){ ICMP6_PACKET_TOO_BIG, 0, mtu });
}

// The errnos are those that Linux reports.
static void classify_v4(struct icmp_report *report)
{
	static const uint8_t errors[NR_ICMP_UNREACH + 1] = {
		[ICMP_NET_UNREACH] = ENETUNREACH,   [ICMP_PROT_UNREACH] = ENOPROTOOPT,
		[ICMP_PORT_UNREACH] = ECONNREFUSED, [ICMP_FRAG_NEEDED] = EMSGSIZE,
		[ICMP_SR_FAILED] = EOPNOTSUPP,	    [ICMP_NET_UNKNOWN] = ENETUNREACH,
		[ICMP_HOST_UNKNOWN] = EHOSTDOWN,    [ICMP_HOST_ISOLATED] = ENONET,
		[ICMP_NET_ANO] = ENETUNREACH,	    [ICMP_NET_UNR_TOS] = ENETUNREACH,
	};
	uint8_t code = report->code;
	report->error = report->type == ICMP_PARAMETERPROB ? EPROTO : EHOSTUNREACH;
	report->hard = report->type == ICMP_PARAMETERPROB;
	report->info &= UINT16_MAX;
	if (report->type != ICMP_DEST_UNREACH || code > NR_ICMP_UNREACH)
		return;
	report->error = errors[code] ? errors[code] : EHOSTUNREACH;
	report->hard = code > ICMP_HOST_UNREACH && code != ICMP_SR_FAILED &&
		       code != ICMP_NET_UNR_TOS && code != ICMP_HOST_UNR_TOS;
}

static void classify_v6(struct icmp_report *report)
{
	static const uint8_t errors[] = { ENETUNREACH,	EACCES, EHOSTUNREACH, EHOSTUNREACH,
					  ECONNREFUSED, EACCES, EACCES };
	report->error = EPROTO;
	if (report->type == ICMP6_DST_UNREACH && report->code < ARRAY_SIZE(errors))
		report->error = errors[report->code];
	else if (report->type == ICMP6_PACKET_TOO_BIG)
		report->error = EMSGSIZE;
	else if (report->type == ICMP6_TIME_EXCEEDED)
		report->error = EHOSTUNREACH;
	report->hard = report->error != ENETUNREACH && report->error != EHOSTUNREACH;
}

static long receive_error(struct net_ns *ns, const struct packet *packet, struct icmp_header header,
			  struct slice quote)
{
	struct icmp_report report = {
		.carrier = packet, .type = header.type, .code = header.code, .info = header.info
	};
	TRY(ip_parse(quote, IP_FROM_QUOTE, &report.quoted));
	if (packet->to_group || report.quoted.fragment_offset ||
	    packet_is_v4(&report.quoted) != packet_is_v4(packet))
		return -EINVAL;
	(packet_is_v4(packet) ? classify_v4 : classify_v6)(&report);
	ns->protocols->receive_error(ns, &report);
	return 0;
}

static long receive(struct net_ns *ns, const struct packet *packet)
{
	bool v4 = packet_is_v4(packet);
	struct cursor head = packet_head(packet);
	struct icmp_header header;
	TRY(cur_u8(&head, &header.type));
	TRY(cur_u8(&head, &header.code));
	TRY(cur_skip(&head, sizeof(uint16_t)));
	TRY(cur_be32(&head, &header.info));
	if (!packet_is_intact(packet))
		return -EINVAL;
	if (icmp_is_error(v4, header.type))
		return receive_error(ns, packet, header, packet_rest(packet, head));
	uint8_t reply_type = v4 ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY;
	if (header.type == reply_type) {
		ns->protocols->receive_echo_reply(ns, packet, (uint16_t)(header.info >> 16));
	} else if (header.type == (v4 ? ICMP_ECHO : ICMP6_ECHO_REQUEST)) {
		header.type = reply_type;
		bool is_ignored =
			v4 ? ns->settings.ignores_echoes ||
					(packet->to_group && ns->settings.ignores_broadcast_echoes)
			   : packet->to_group && !ip_equal(packet->destination, IPV6_ALL_NODES);
		if (!is_ignored)
			answer(ns, packet, header, packet_rest(packet, head));
	} else if (!v4 && packet->interface->ops->discover) {
		packet->interface->ops->discover(packet->interface, packet);
	}
	return 0;
}

void icmp_receive(struct net_ns *ns, const struct packet *packet)
{
	if (receive(ns, packet) < 0)
		packet->interface->received.dropped++;
}
