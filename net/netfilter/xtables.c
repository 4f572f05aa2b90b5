// The matches and targets of iptables that it does not turn into expressions of nftables' own.
// Each comes as a struct of Linux's ABI, in one of several revisions.
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>

#include "net/netfilter/ruleset.h"

#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_nat.h>
#include <linux/netfilter/nf_tables_compat.h>
#include <linux/netfilter/xt_CHECKSUM.h>
#include <linux/netfilter/xt_CT.h>
#include <linux/netfilter/xt_LOG.h>
#include <linux/netfilter/xt_addrtype.h>
#include <linux/netfilter/xt_comment.h>
#include <linux/netfilter/xt_connmark.h>
#include <linux/netfilter/xt_conntrack.h>
#include <linux/netfilter/xt_iprange.h>
#include <linux/netfilter/xt_mark.h>
#include <linux/netfilter/xt_multiport.h>
#include <linux/netfilter/xt_owner.h>
#include <linux/netfilter/xt_recent.h>
#include <linux/netfilter/xt_statistic.h>
#include <linux/netfilter/xt_tcpudp.h>
#include <linux/netfilter_ipv4/ipt_REJECT.h>

// Targets have names in capitals.
struct xt_extension {
	const char *name;
	uint8_t revision;
	size_t size;
	int (*run)(struct expression *, struct passage *);
	long (*check)(struct batch *, struct expression *); // optional
	bool tracks;
	uint16_t places;   // 0 for any
	const char *table; // the only one that may have it, or NULL
	uint8_t family;	   // likewise, or 0
};

static int go_on(struct expression *e, struct passage *p)
{
	return NFT_CONTINUE;
}

static bool is_within(uint32_t value, uint32_t min, uint32_t max)
{
	return value >= min && value <= max;
}

static long read_ports(const struct passage *p, uint16_t *ports)
{
	TRY(packet_read(p->packet, 0, ports, 2 * sizeof *ports));
	ports[SOURCE] = be16toh(ports[SOURCE]);
	ports[DESTINATION] = be16toh(ports[DESTINATION]);
	return 0;
}

static bool ports_match(const struct passage *p, const uint16_t *from, const uint16_t *to,
			uint8_t inverted)
{
	uint16_t ports[2];
	return read_ports(p, ports) == 0 &&
	       is_within(ports[SOURCE], from[0], from[1]) == !(inverted & XT_TCP_INV_SRCPT) &&
	       is_within(ports[DESTINATION], to[0], to[1]) == !(inverted & XT_TCP_INV_DSTPT);
}

static long tcp_check(struct batch *b, struct expression *e)
{
	return ((const struct xt_tcp *)e->info)->option ? -EOPNOTSUPP : 0;
}

static int tcp_match(struct expression *e, struct passage *p)
{
	const struct xt_tcp *info = e->info;
	struct tcphdr tcp;
	return go_on_if(packet_read(p->packet, 0, &tcp, sizeof tcp) == 0 &&
			ports_match(p, info->spts, info->dpts, info->invflags) &&
			((tcp.th_flags & info->flg_mask) == info->flg_cmp) ==
				!(info->invflags & XT_TCP_INV_FLAGS));
}

static int udp_match(struct expression *e, struct passage *p)
{
	const struct xt_udp *info = e->info;
	return go_on_if(ports_match(p, info->spts, info->dpts, info->invflags));
}

// Linux's ipt_icmp and ip6t_icmp.
struct xt_icmp {
	uint8_t type, codes[2], inverted;
};

static int icmp_match(struct expression *e, struct passage *p)
{
	const struct xt_icmp *info = e->info;
	struct icmphdr icmp;
	if (packet_read(p->packet, 0, &icmp, sizeof icmp) < 0)
		return NFT_BREAK;
	bool matches =
		(info->type == UINT8_MAX && packet_is_v4(p->packet)) ||
		(icmp.type == info->type && is_within(icmp.code, info->codes[0], info->codes[1]));
	return go_on_if(matches == !info->inverted);
}

static long multiport_check(struct batch *b, struct expression *e)
{
	const struct xt_multiport_v1 *info = e->info;
	return info->flags > XT_MULTIPORT_EITHER || info->count > XT_MULTI_PORTS ||
			       (info->count && info->pflags[info->count - 1])
		       ? -EINVAL
		       : 0;
}

static int multiport_match(struct expression *e, struct passage *p)
{
	const struct xt_multiport_v1 *info = e->info;
	uint16_t ports[2];
	if (read_ports(p, ports) < 0)
		return NFT_BREAK;
	bool matches = false;
	for (size_t i = 0; i < info->count; i++) {
		uint16_t min = info->ports[i], max = info->pflags[i] ? info->ports[++i] : min;
		matches |= (info->flags != XT_MULTIPORT_DESTINATION &&
			    is_within(ports[SOURCE], min, max)) ||
			   (info->flags != XT_MULTIPORT_SOURCE &&
			    is_within(ports[DESTINATION], min, max));
	}
	return go_on_if(matches == !info->invert);
}

static bool address_matches(struct ip_address address, const union nf_inet_addr *wanted,
			    const union nf_inet_addr *mask)
{
	const uint32_t *words = address.words + (ip_is_v4(address) ? 3 : 0);
	for (size_t i = 0; i < ip_size(address) / sizeof *words; i++)
		if ((words[i] ^ wanted->all[i]) & mask->all[i])
			return false;
	return true;
}

static int conntrack_match(struct expression *e, struct passage *p)
{
	const struct xt_conntrack_mtinfo3 *info = e->info;
	const struct connection *c = p->connection;
	unsigned state = p->packet->tracking.state ?: TRACKED_INVALID, asked = info->match_flags;
	state = state == UNTRACKED ? XT_CONNTRACK_STATE_UNTRACKED : state;
	if (!c)
		return go_on_if((asked & XT_CONNTRACK_STATE) &&
				!(info->state_mask & state) ==
					!!(info->invert_flags & XT_CONNTRACK_STATE));
	state |= (c->status & IPS_SRC_NAT ? XT_CONNTRACK_STATE_SNAT : 0) |
		 (c->status & IPS_DST_NAT ? XT_CONNTRACK_STATE_DNAT : 0);
	const struct tuple *first = &c->sides[ORIGINAL].tuple, *reply = &c->sides[REPLY].tuple;
	const bool holds[] = {
		// in the order of the flags
		info->state_mask & state,
		first->protocol == info->l4proto,
		address_matches(first->address[SOURCE], &info->origsrc_addr, &info->origsrc_mask),
		address_matches(first->address[DESTINATION], &info->origdst_addr,
				&info->origdst_mask),
		address_matches(reply->address[SOURCE], &info->replsrc_addr, &info->replsrc_mask),
		address_matches(reply->address[DESTINATION], &info->repldst_addr,
				&info->repldst_mask),
		info->status_mask & c->status,
		is_within((uint32_t)(connection_time_left(p->ns, c) / SECOND), info->expires_min,
			  info->expires_max),
		is_within(first->port[SOURCE], info->origsrc_port, info->origsrc_port_high),
		is_within(first->port[DESTINATION], info->origdst_port, info->origdst_port_high),
		is_within(reply->port[SOURCE], info->replsrc_port, info->replsrc_port_high),
		is_within(reply->port[DESTINATION], info->repldst_port, info->repldst_port_high),
		!p->packet->tracking.is_reply,
	};
	for (size_t i = 0; i < ARRAY_SIZE(holds); i++)
		if ((asked >> i & 1) && holds[i] == (info->invert_flags >> i & 1))
			return NFT_BREAK;
	return NFT_CONTINUE;
}

static long addrtype_check(struct batch *b, struct expression *e)
{
	const struct xt_addrtype_info_v1 *info = e->info;
	if (info->flags & XT_ADDRTYPE_LIMIT_IFACE_IN)
		e->barred[1] |= AT_HOOK(HOOK_OUTPUT) | AT_HOOK(HOOK_POSTROUTING);
	if (info->flags & XT_ADDRTYPE_LIMIT_IFACE_OUT)
		e->barred[1] |= AT_HOOK(HOOK_PREROUTING) | AT_HOOK(HOOK_INPUT);
	return (info->source | info->dest) >= XT_ADDRTYPE_BLACKHOLE ? -EOPNOTSUPP : 0;
}

static int addrtype_match(struct expression *e, struct passage *p)
{
	const struct xt_addrtype_info_v1 *info = e->info;
	const struct interface *only = info->flags & XT_ADDRTYPE_LIMIT_IFACE_IN ? p->in : info->flags & XT_ADDRTYPE_LIMIT_IFACE_OUT ? p->egress->interface : NULL;
	bool source = info->source >> address_type(p->ns, p->packet->source, only) & 1,
	     destination = info->dest >> address_type(p->ns, p->packet->destination, only) & 1;
	return go_on_if((!info->source || source == !(info->flags & XT_ADDRTYPE_INVERT_SOURCE)) &&
			(!info->dest || destination == !(info->flags & XT_ADDRTYPE_INVERT_DEST)));
}

static int iprange_match(struct expression *e, struct passage *p)
{
	const struct xt_iprange_mtinfo *info = e->info;
	const union nf_inet_addr *ends[2][2] = { { &info->src_min, &info->src_max },
						 { &info->dst_min, &info->dst_max } };
	for (enum end end = SOURCE; end <= DESTINATION; end++) {
		struct ip_address address =
			end == SOURCE ? p->packet->source : p->packet->destination;
		bool is_inside = memcmp(ip_bytes(&address), ends[end][0], ip_size(address)) >= 0 &&
				 memcmp(ip_bytes(&address), ends[end][1], ip_size(address)) <= 0;
		if ((info->flags & IPRANGE_SRC << end) &&
		    is_inside == !!(info->flags & IPRANGE_SRC_INV << end))
			return NFT_BREAK;
	}
	return NFT_CONTINUE;
}

static long owner_check(struct batch *b, struct expression *e)
{
	return ((const struct xt_owner_match_info *)e->info)->match >= XT_OWNER_SUPPL_GROUPS
		       ? -EOPNOTSUPP
		       : 0;
}

static int owner_match(struct expression *e, struct passage *p)
{
	const struct xt_owner_match_info *info = e->info;
	uint32_t uid, gid;
	unsigned holds = 0;
	if (sender_ids(p, &uid, &gid))
		holds = XT_OWNER_SOCKET |
			(is_within(uid, info->uid_min, info->uid_max) ? XT_OWNER_UID : 0) |
			(is_within(gid, info->gid_min, info->gid_max) ? XT_OWNER_GID : 0);
	return go_on_if(((holds ^ info->invert) & info->match) == info->match);
}

static int mark_match(struct expression *e, struct passage *p)
{
	const struct xt_mark_mtinfo1 *info = e->info;
	return go_on_if(((p->packet->mark & info->mask) == info->mark) == !info->invert);
}

static int connmark_match(struct expression *e, struct passage *p)
{
	const struct xt_connmark_mtinfo1 *info = e->info;
	return go_on_if(p->connection &&
			((p->connection->mark & info->mask) == info->mark) == !info->invert);
}

static long statistic_check(struct batch *b, struct expression *e)
{
	const struct xt_statistic_info *info = e->info;
	e->number = info->u.nth.count;
	return info->mode > XT_STATISTIC_MODE_MAX || info->flags > XT_STATISTIC_MASK ? -EINVAL : 0;
}

static int statistic_match(struct expression *e, struct passage *p)
{
	const struct xt_statistic_info *info = e->info;
	e->number = e->number == info->u.nth.every ? 0 : e->number + 1;
	bool matches = info->mode == XT_STATISTIC_MODE_NTH
			       ? !e->number
			       : (net_random(p->ns) & INT32_MAX) < info->u.random.probability;
	return go_on_if(matches != info->flags);
}

static int mark_target(struct expression *e, struct passage *p)
{
	const struct xt_mark_tginfo2 *info = e->info;
	p->packet->mark = (p->packet->mark & ~info->mask) ^ info->mark;
	return NFT_CONTINUE;
}

static int connmark_target(struct expression *e, struct passage *p)
{
	const struct xt_connmark_tginfo1 *info = e->info;
	struct connection *c = p->connection;
	if (c && info->mode == XT_CONNMARK_RESTORE)
		p->packet->mark = (p->packet->mark & ~info->nfmask) ^ (c->mark & info->ctmask);
	else if (c)
		c->mark = (c->mark & ~info->ctmask) ^
			  (info->mode == XT_CONNMARK_SAVE ? p->packet->mark & info->nfmask
							  : info->ctmark);
	return NFT_CONTINUE;
}

// Revision 2 adds a shift, and moves the mode.
static long connmark_check(struct batch *b, struct expression *e)
{
	struct xt_connmark_tginfo2 given = *(const struct xt_connmark_tginfo2 *)e->info;
	((struct xt_connmark_tginfo1 *)e->info)->mode = given.mode;
	return given.shift_bits ? -EOPNOTSUPP : 0;
}

static long ct_check(struct batch *b, struct expression *e)
{
	const struct xt_ct_target_info_v1 *info = e->info;
	e->flags = info->flags & (XT_CT_NOTRACK | XT_CT_NOTRACK_ALIAS);
	e->tracks = e->flags ? 0 : b->family;
	return info->flags != e->flags || *info->helper || *info->timeout ? -EOPNOTSUPP : 0;
}

static int ct_target(struct expression *e, struct passage *p)
{
	if (e->flags)
		return skip_tracking(p);
	p->zone = p->zone ?: ((const struct xt_ct_target_info_v1 *)e->info)->zone;
	return NFT_CONTINUE;
}

static int notrack_target(struct expression *e, struct passage *p)
{
	return skip_tracking(p);
}

static long reject_check(struct batch *b, struct expression *e)
{
	enum { NONE = -2, FAILED_POLICY = 5, REJECT_ROUTE };
	static const int8_t codes[2][IPT_ICMP_ADMIN_PROHIBITED + 1] = {
		{ ICMP6_DST_UNREACH_NOROUTE, ICMP6_DST_UNREACH_ADMIN, ICMP6_DST_UNREACH_BEYONDSCOPE,
		  ICMP6_DST_UNREACH_ADDR, ICMP6_DST_UNREACH_NOPORT, NONE, REJECT_WITH_RESET,
		  FAILED_POLICY, REJECT_ROUTE },
		{ ICMP_NET_UNREACH, ICMP_HOST_UNREACH, ICMP_PROT_UNREACH, ICMP_PORT_UNREACH, NONE,
		  ICMP_NET_ANO, ICMP_HOST_ANO, REJECT_WITH_RESET, ICMP_PKT_FILTERED },
	};
	uint32_t with = *(const uint32_t *)e->info;
	e->data.verdict =
		with < ARRAY_SIZE(codes[0]) ? codes[b->family == NFPROTO_IPV4][with] : NONE;
	return e->data.verdict == NONE ? -EINVAL : 0;
}

static int reject_target(struct expression *e, struct passage *p)
{
	return reject_packet(p, e->data.verdict);
}

// Replaces the info, in any of its three forms, with a struct nat_range.
static long nat_check(struct batch *b, struct expression *e)
{
	struct nf_nat_range2 given = { 0 };
	if (e->extension->size == sizeof(struct nf_nat_ipv4_multi_range_compat)) {
		const struct nf_nat_ipv4_multi_range_compat *old = e->info;
		if (old->rangesize != 1)
			return -EINVAL;
		given = (struct nf_nat_range2){ old->range->flags,
						{ .ip = old->range->min_ip },
						{ .ip = old->range->max_ip },
						old->range->min,
						old->range->max };
	} else {
		memcpy(&given, e->info, e->extension->size);
	}
	struct nat_range range = { given.flags, .min_port = be16toh(given.min_proto.all),
				   .max_port = be16toh(given.max_proto.all),
				   .base_port = be16toh(given.base_proto.all) };
	struct cursor min = cursor_of(&given.min_addr, sizeof given.min_addr),
		      max = cursor_of(&given.max_addr, sizeof given.max_addr);
	TRY(cur_ip(&min, b->family == NFPROTO_IPV4, &range.min)
		    ?: cur_ip(&max, b->family == NFPROTO_IPV4, &range.max));
	mem_free(e->info);
	e->info = mem_dup(b->ns->account, &range, sizeof range);
	return e->info ? 0 : -ENOMEM;
}

static int nat_target(struct expression *e, struct passage *p)
{
	return nat_bind(p, *(const struct nat_range *)e->info);
}

static int masquerade_target(struct expression *e, struct passage *p)
{
	return nat_masquerade(p, *(const struct nat_range *)e->info);
}

static int redirect_target(struct expression *e, struct passage *p)
{
	return nat_redirect(p, *(const struct nat_range *)e->info);
}

#define NAT(name, revision, T, run, places, family)                                           \
	{                                                                                     \
		name, revision, sizeof(struct T), run, nat_check, true, places, "nat", family \
	}
static const struct xt_extension extensions[] = {
	{ "addrtype", 1, sizeof(struct xt_addrtype_info_v1), addrtype_match, addrtype_check },
	{ "comment", 0, sizeof(struct xt_comment_info), go_on },
	{ "connmark", 1, sizeof(struct xt_connmark_mtinfo1), connmark_match, .tracks = true },
	{ "conntrack", 3, sizeof(struct xt_conntrack_mtinfo3), conntrack_match, .tracks = true },
	{ "icmp", 0, sizeof(struct xt_icmp), icmp_match, .family = NFPROTO_IPV4 },
	{ "icmp6", 0, sizeof(struct xt_icmp), icmp_match, .family = NFPROTO_IPV6 },
	{ "iprange", 1, sizeof(struct xt_iprange_mtinfo), iprange_match },
	{ "mark", 1, sizeof(struct xt_mark_mtinfo1), mark_match },
	{ "multiport", 1, sizeof(struct xt_multiport_v1), multiport_match, multiport_check },
	{ "owner", 1, sizeof(struct xt_owner_match_info), owner_match, owner_check,
	  .places = AT_HOOK(HOOK_OUTPUT) | AT_HOOK(HOOK_POSTROUTING) },
	{ "recent", 1, sizeof(struct xt_recent_mtinfo_v1), recent_match, recent_check },
	{ "statistic", 0, sizeof(struct xt_statistic_info), statistic_match, statistic_check },
	{ "tcp", 0, sizeof(struct xt_tcp), tcp_match, tcp_check },
	{ "udp", 0, sizeof(struct xt_udp), udp_match },
	// Whoever is shown a packet's bytes is shown its checksum too.
	{ "CHECKSUM", 0, sizeof(struct xt_CHECKSUM_info), go_on, .table = "mangle" },
	{ "CONNMARK", 1, sizeof(struct xt_connmark_tginfo1), connmark_target, .tracks = true },
	{ "CONNMARK", 2, sizeof(struct xt_connmark_tginfo2), connmark_target, connmark_check,
	  true },
	{ "CT", 2, sizeof(struct xt_ct_target_info_v1), ct_target, ct_check, .table = "raw" },
	{ "LOG", 0, sizeof(struct xt_log_info), go_on }, // as the expression "log"
	{ "MARK", 2, sizeof(struct xt_mark_tginfo2), mark_target },
	{ "NOTRACK", 0, 0, notrack_target, .table = "raw" },
	{ "REJECT", 0, sizeof(struct ipt_reject_info), reject_target, reject_check,
	  .places = AT_HOOK(HOOK_INPUT) | AT_HOOK(HOOK_FORWARD) | AT_HOOK(HOOK_OUTPUT), "filter" },
	NAT("DNAT", 0, nf_nat_ipv4_multi_range_compat, nat_target, IN_DNAT, NFPROTO_IPV4),
	NAT("DNAT", 1, nf_nat_range, nat_target, IN_DNAT, 0),
	NAT("DNAT", 2, nf_nat_range2, nat_target, IN_DNAT, 0),
	NAT("SNAT", 0, nf_nat_ipv4_multi_range_compat, nat_target, IN_SNAT, NFPROTO_IPV4),
	NAT("SNAT", 1, nf_nat_range, nat_target, IN_SNAT, 0),
	NAT("SNAT", 2, nf_nat_range2, nat_target, IN_SNAT, 0),
	NAT("MASQUERADE", 0, nf_nat_ipv4_multi_range_compat, masquerade_target,
	    IN_NAT(HOOK_POSTROUTING), NFPROTO_IPV4),
	NAT("MASQUERADE", 0, nf_nat_range, masquerade_target, IN_NAT(HOOK_POSTROUTING),
	    NFPROTO_IPV6),
	NAT("REDIRECT", 0, nf_nat_ipv4_multi_range_compat, redirect_target, IN_DNAT, NFPROTO_IPV4),
	NAT("REDIRECT", 0, nf_nat_range, redirect_target, IN_DNAT, NFPROTO_IPV6),
};

static bool is_named(const struct xt_extension *x, uint8_t family, struct cursor name,
		     bool is_target)
{
	return cursor_is(name, x->name) && (*x->name <= 'Z') == is_target &&
	       (x->family ? x->family == family : family == NFPROTO_IPV4 || family == NFPROTO_IPV6);
}

long xt_find_revision(uint8_t family, struct cursor name, uint32_t revision, bool is_target)
{
	long best = -ENOENT;
	bool is_found = false;
	for (const struct xt_extension *x = extensions; x < extensions + ARRAY_SIZE(extensions);
	     x++)
		if (is_named(x, family, name, is_target)) {
			best = x->revision;
			is_found |= x->revision == revision;
		}
	return is_found || best < 0 ? best : -EPROTONOSUPPORT;
}

// Matches and targets have the same attributes.
static long xt_parse(struct batch *b, struct expression *e)
{
	struct cursor info = attribute(e->given, NFTA_MATCH_INFO),
		      name = attribute_string(e->given, NFTA_MATCH_NAME);
	uint32_t revision;
	TRY(name.at && info.at ? attribute_be32(e->given, NFTA_MATCH_REV, &revision) : -EINVAL);
	batch_name_expression(b, name);
	const struct xt_extension *x = extensions;
	while (!is_named(x, b->family, name, e->type == &target_type) || x->revision != revision)
		if (++x == extensions + ARRAY_SIZE(extensions))
			return -ENOENT;
	if (info.left < x->size || (x->table && !cursor_is(b->table->object.name, x->table)))
		return -EINVAL;
	if (x->size && !(e->info = mem_dup(b->ns->account, info.at, x->size)))
		return -ENOMEM;
	e->extension = x;
	e->tracks = x->tracks ? b->family : 0;
	e->barred[1] = x->places ? (uint16_t)~x->places : 0;
	return x->check ? x->check(b, e) : 0;
}

static int xt_run(struct expression *e, struct evaluation *v)
{
	return e->extension->run(e, v->p);
}

const struct expression_type match_type = { "match", NFTA_MATCH_INFO, xt_parse, xt_run };
const struct expression_type target_type = { "target", NFTA_TARGET_INFO, xt_parse, xt_run };
