// The expressions that decide what becomes of a packet.
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "net/netfilter/ruleset.h"
#include "net/tcp/tcp.h"

#include <linux/netfilter/nf_nat.h>

enum { MIN_ADDRESS, MAX_ADDRESS, MIN_PORT, MAX_PORT }; // in range_registers

// The attribute for the upper end follows `type`. Without it, the range is one value.
static long parse_span(struct expression *e, uint16_t type, size_t len, uint8_t *registers,
		       uint32_t flag)
{
	if (!has_attribute(e->given, type))
		return 0;
	e->flags |= flag;
	TRY(register_parse(e->given, type, len, &registers[0]));
	return register_parse(e->given, type + has_attribute(e->given, type + 1), len,
			      &registers[1]);
}

static long parse_ports(struct expression *e, uint16_t flags_type, uint16_t port_type,
			unsigned places)
{
	e->flags = attribute_be32_or(e->given, flags_type, 0);
	if (e->flags & ~(NF_NAT_RANGE_MASK & ~NF_NAT_RANGE_PROTO_OFFSET))
		return -EOPNOTSUPP;
	e->flags &= ~(NF_NAT_RANGE_MAP_IPS | NF_NAT_RANGE_PROTO_SPECIFIED);
	e->barred[0] = (uint16_t)~places;
	return parse_span(e, port_type, sizeof(uint16_t), e->range_registers + MIN_PORT,
			  NF_NAT_RANGE_PROTO_SPECIFIED);
}

static struct nat_range range_of(const struct expression *e, const struct evaluation *v)
{
	struct nat_range range = { e->flags };
	struct cursor values[4];
	for (size_t i = 0; i < ARRAY_SIZE(values); i++)
		values[i] = cursor_of(v->registers + e->range_registers[i],
				      REGISTER_BYTES - e->range_registers[i]);
	// A part that is not there is not flagged, and an address of the wrong version is refused
	// later.
	IGNORE(cur_ip(&values[MIN_ADDRESS], packet_is_v4(v->p->packet), &range.min));
	IGNORE(cur_ip(&values[MAX_ADDRESS], packet_is_v4(v->p->packet), &range.max));
	IGNORE(cur_be16(&values[MIN_PORT], &range.min_port));
	IGNORE(cur_be16(&values[MAX_PORT], &range.max_port));
	return range;
}

// `operation` is the family.
static long nat_parse(struct batch *b, struct expression *e)
{
	uint32_t type;
	TRY(attribute_be32(e->given, NFTA_NAT_TYPE, &type));
	TRY(attribute_be32(e->given, NFTA_NAT_FAMILY, &e->operation));
	if (!has_attribute(e->given, NFTA_NAT_REG_ADDR_MIN) &&
	    !has_attribute(e->given, NFTA_NAT_REG_PROTO_MIN))
		return -EINVAL;
	if (type > NFT_NAT_DNAT || (b->family != NFPROTO_INET && b->family != e->operation))
		return -EOPNOTSUPP;
	TRY(parse_ports(e, NFTA_NAT_FLAGS, NFTA_NAT_REG_PROTO_MIN,
			type == NFT_NAT_DNAT ? IN_DNAT : IN_SNAT));
	e->tracks = (uint8_t)e->operation ?: b->family;
	if (e->flags & NF_NAT_RANGE_NETMAP)
		return -EOPNOTSUPP;
	if (e->operation != NFPROTO_IPV4 && e->operation != NFPROTO_IPV6)
		return has_attribute(e->given, NFTA_NAT_REG_ADDR_MIN) ? -EAFNOSUPPORT : 0;
	return parse_span(e, NFTA_NAT_REG_ADDR_MIN, ip_size(ip_any(e->operation == NFPROTO_IPV4)),
			  e->range_registers, NF_NAT_RANGE_MAP_IPS);
}

static int nat_run(struct expression *e, struct evaluation *v)
{
	if (e->operation == (packet_is_v4(v->p->packet) ? NFPROTO_IPV6 : NFPROTO_IPV4))
		return NFT_CONTINUE;
	return nat_bind(v->p, range_of(e, v));
}

static long masq_parse(struct batch *b, struct expression *e)
{
	e->tracks = b->family;
	return parse_ports(e, NFTA_MASQ_FLAGS, NFTA_MASQ_REG_PROTO_MIN, IN_NAT(HOOK_POSTROUTING));
}

static int masq_run(struct expression *e, struct evaluation *v)
{
	return nat_masquerade(v->p, range_of(e, v));
}

static long redir_parse(struct batch *b, struct expression *e)
{
	e->tracks = b->family;
	return parse_ports(e, NFTA_REDIR_FLAGS, NFTA_REDIR_REG_PROTO_MIN, IN_DNAT);
}

static int redir_run(struct expression *e, struct evaluation *v)
{
	return nat_redirect(v->p, range_of(e, v));
}

const struct expression_type nat_type = { "nat", NFTA_NAT_FLAGS, nat_parse, nat_run };
const struct expression_type masq_type = { "masq", NFTA_MASQ_REG_PROTO_MAX, masq_parse, masq_run };
const struct expression_type redir_type = { "redir", NFTA_REDIR_FLAGS, redir_parse, redir_run };

int reject_packet(const struct passage *p, int code)
{
	struct packet cause = *p->packet;
	struct tcp_segment segment;
	cause.interface = cause.interface ?: p->ns->loopback;
	cause.verified |= cause.checksum_at != 0;
	cause.tracking.is_refused = true;
	if (ip_is_multicast(cause.destination) || address_is_broadcast(p->ns, cause.destination))
		return NF_DROP;
	if (code != REJECT_WITH_RESET)
		icmp_send_unreachable(p->ns, &cause, (uint8_t)code);
	else if (cause.protocol == IPPROTO_TCP && !cause.fragment_offset &&
		 tcp_segment_parse(&cause, &segment) == 0)
		tcp_segment_refuse(p->ns, &cause, &segment);
	return NF_DROP;
}

// `offset` is the code.
static long reject_parse(struct batch *b, struct expression *e)
{
	struct cursor code = attribute(e->given, NFTA_REJECT_ICMP_CODE);
	TRY(attribute_be32(e->given, NFTA_REJECT_TYPE, &e->operation));
	e->barred[0] = AT_HOOK(HOOK_POSTROUTING);
	e->offset = code.left ? *code.at : 0;
	if (e->operation == NFT_REJECT_ICMPX_UNREACH)
		return b->family == NFPROTO_INET && code.left && e->offset <= NFT_REJECT_ICMPX_MAX
			       ? 0
			       : -EINVAL;
	return e->operation == NFT_REJECT_TCP_RST ||
			       (e->operation == NFT_REJECT_ICMP_UNREACH && code.left)
		       ? 0
		       : -EINVAL;
}

static int reject_run(struct expression *e, struct evaluation *v)
{
	static const uint8_t codes[][2] = {
		[NFT_REJECT_ICMPX_NO_ROUTE] = { ICMP6_DST_UNREACH_NOROUTE, ICMP_NET_UNREACH },
		[NFT_REJECT_ICMPX_PORT_UNREACH] = { ICMP6_DST_UNREACH_NOPORT, ICMP_PORT_UNREACH },
		[NFT_REJECT_ICMPX_HOST_UNREACH] = { ICMP6_DST_UNREACH_ADDR, ICMP_HOST_UNREACH },
		[NFT_REJECT_ICMPX_ADMIN_PROHIBITED] = { ICMP6_DST_UNREACH_ADMIN,
							ICMP_PKT_FILTERED },
	};
	if (e->operation == NFT_REJECT_ICMPX_UNREACH)
		return reject_packet(v->p, codes[e->offset][packet_is_v4(v->p->packet)]);
	return reject_packet(v->p, e->operation == NFT_REJECT_TCP_RST ? REJECT_WITH_RESET
								      : (int)e->offset);
}

const struct expression_type reject_type = { "reject", NFTA_REJECT_ICMP_CODE, reject_parse,
					     reject_run };

int skip_tracking(struct passage *p)
{
	if (!p->connection)
		p->packet->tracking.state = UNTRACKED;
	return NFT_CONTINUE;
}

static int notrack_run(struct expression *e, struct evaluation *v)
{
	return skip_tracking(v->p);
}

const struct expression_type notrack_type = { "notrack", 0, NULL, notrack_run };

static long log_parse(struct batch *b, struct expression *e)
{
	return has_attribute(e->given, NFTA_LOG_GROUP) ? -EOPNOTSUPP : 0;
}

// Linux writes to its log only for the host's first namespace.
static int log_run(struct expression *e, struct evaluation *v)
{
	return NFT_CONTINUE;
}

const struct expression_type log_type = { "log", NFTA_LOG_FLAGS, log_parse, log_run };
