// Routing rules. One that goes by ports, the type of service or a tunnel is refused.
#include <linux/fib_rules.h>

#include "net/netlink/rtnetlink.h"

static void describe(const struct route_rule *rule, struct netlink_answer *answer)
{
	bool has_table = rule->action == FR_ACT_TO_TBL;
	struct fib_rule_hdr info = {
		(uint8_t)ip_family(rule->source), (uint8_t)rule->destination_prefix,
		(uint8_t)rule->source_prefix,	  .table = has_table ? short_table(rule->table) : 0,
		.action = rule->action,		  .flags = rule->inverts ? FIB_RULE_INVERT : 0
	};
	answer_begin(answer, &info, sizeof info);
	answer_add_u32(answer, FRA_TABLE, has_table ? rule->table ?: RT_TABLE_MAIN : 0);
	answer_add_u32(answer, FRA_SUPPRESS_PREFIXLEN, (uint32_t)rule->suppressed_prefix);
	answer_add_u8(answer, FRA_PROTOCOL, rule->origin);
	if (*rule->incoming)
		answer_add_string(answer, FRA_IIFNAME, rule->incoming);
	if (*rule->outgoing)
		answer_add_string(answer, FRA_OIFNAME, rule->outgoing);
	if (rule->priority)
		answer_add_u32(answer, FRA_PRIORITY, rule->priority);
	if (rule->mark)
		answer_add_u32(answer, FRA_FWMARK, rule->mark);
	if (rule->mark || rule->mark_mask)
		answer_add_u32(answer, FRA_FWMASK, rule->mark_mask);
	if (rule->action == FR_ACT_GOTO)
		answer_add_u32(answer, FRA_GOTO, rule->table);
	if (rule->first_uid || rule->last_uid != UINT32_MAX)
		answer_add(answer, FRA_UID_RANGE,
			   &(struct fib_rule_uid_range){ rule->first_uid, rule->last_uid },
			   sizeof(struct fib_rule_uid_range));
	if (rule->protocol)
		answer_add_u8(answer, FRA_IP_PROTO, rule->protocol);
	if (rule->destination_prefix)
		answer_add_ip(answer, FRA_DST, rule->destination);
	if (rule->source_prefix)
		answer_add_ip(answer, FRA_SRC, rule->source);
}

void rtnetlink_dump_rules(struct netlink_request *request, int family)
{
	if (route_rules_prepare(request->ns) < 0)
		request->failure = -ENOBUFS;
	LIST_FOR_EACH(rule, &request->ns->route_rules, struct route_rule, node)
		if (ip_family(rule->source) == family) {
			struct netlink_answer answer;
			describe(rule, &answer);
			netlink_emit(request, RTM_NEWRULE, &answer);
		}
}

static void announce(const struct netlink_request *request, const struct route_rule *rule)
{
	struct netlink_answer answer;
	describe(rule, &answer);
	netlink_announce(request->ns,
			 ip_is_v4(rule->source) ? RTNLGRP_IPV4_RULE : RTNLGRP_IPV6_RULE,
			 request->header.nlmsg_type, &answer);
}

static long parse_users(const struct cred *cred, struct cursor value, struct route_rule *rule)
{
	struct fib_rule_uid_range range;
	TRY(cur_bytes(&value, &range, sizeof range));
	rule->first_uid = id_to_global(&cred->user_ns->uids, range.start);
	rule->last_uid = id_to_global(&cred->user_ns->uids, range.end);
	return rule->last_uid != ID_NONE && rule->first_uid <= rule->last_uid ? 0 : -EINVAL;
}

struct wish {
	struct route_rule rule;
	bool has_priority, has_table;
};

static long parse(const struct netlink_request *request, struct wish *out)
{
	struct cursor body = request->body, value;
	struct fib_rule_hdr info;
	TRY(cur_bytes(&body, &info, sizeof info));
	if (info.family != AF_INET && info.family != AF_INET6)
		return -EAFNOSUPPORT;
	struct route_rule *rule = &out->rule;
	*rule = route_rule_of(info.family == AF_INET, netlink_u32_or(body, FRA_PRIORITY, 0),
			      info.action == FR_ACT_GOTO ? netlink_u32_or(body, FRA_GOTO, 0)
							 : parse_table(body, info.table));
	out->has_priority = request->is_of_host || netlink_find(body, FRA_PRIORITY, &value) == 0;
	out->has_table = netlink_u32_or(body, FRA_TABLE, info.table);
	rule->of_host = request->is_of_host;
	rule->action = info.action;
	rule->origin = netlink_u8_or(body, FRA_PROTOCOL, RTPROT_UNSPEC);
	rule->suppressed_prefix = (int32_t)netlink_u32_or(body, FRA_SUPPRESS_PREFIXLEN, UINT32_MAX);
	rule->inverts = info.flags & FIB_RULE_INVERT;
	rule->source_prefix = info.src_len;
	rule->destination_prefix = info.dst_len;
	rule->mark = netlink_u32_or(body, FRA_FWMARK, 0);
	rule->mark_mask = netlink_u32_or(body, FRA_FWMASK, rule->mark ? UINT32_MAX : 0);
	rule->protocol = netlink_u8_or(body, FRA_IP_PROTO, 0);
	TRY(rtnetlink_find_ip(body, FRA_SRC, info.family, &rule->source));
	TRY(rtnetlink_find_ip(body, FRA_DST, info.family, &rule->destination));
	TRY(netlink_string(body, FRA_IIFNAME, rule->incoming, sizeof rule->incoming));
	TRY(netlink_string(body, FRA_OIFNAME, rule->outgoing, sizeof rule->outgoing));
	if (!request->is_of_host && netlink_find(body, FRA_UID_RANGE, &value) == 0)
		TRY(parse_users(request->cred, value, rule));
	for (uint16_t type; netlink_next_attribute(&body, &type, &value) > 0;)
		if (type == FRA_TUN_ID || type == FRA_L3MDEV || type >= FRA_SPORT_RANGE)
			return -EOPNOTSUPP;
	if (info.tos || info.action > FR_ACT_PROHIBIT)
		return -EOPNOTSUPP;
	rtnetlink_note_change(request, NULL);
	return route_rules_prepare(request->ns);
}

// Whether the rule has all that was given of the wish.
static bool fulfils(const struct route_rule *rule, const struct wish *wish)
{
	const struct route_rule *w = &wish->rule;
	return ip_is_v4(rule->source) == ip_is_v4(w->source) &&
	       (!wish->has_priority || rule->priority == w->priority) &&
	       (!wish->has_table || rule->table == w->table) &&
	       (!w->action || rule->action == w->action) &&
	       (!w->source_prefix ||
		(rule->source_prefix == w->source_prefix && ip_equal(rule->source, w->source))) &&
	       (!w->destination_prefix || (rule->destination_prefix == w->destination_prefix &&
					   ip_equal(rule->destination, w->destination))) &&
	       (!*w->incoming || !strcmp(rule->incoming, w->incoming)) &&
	       (!*w->outgoing || !strcmp(rule->outgoing, w->outgoing)) &&
	       (!w->mark_mask || (rule->mark == w->mark && rule->mark_mask == w->mark_mask)) &&
	       (!w->protocol || rule->protocol == w->protocol) &&
	       (w->suppressed_prefix < 0 || rule->suppressed_prefix == w->suppressed_prefix) &&
	       (w->last_uid == UINT32_MAX ||
		(rule->first_uid == w->first_uid && rule->last_uid == w->last_uid));
}

static bool is_same(const struct route_rule *a, const struct route_rule *b)
{
	return a->inverts == b->inverts && fulfils(a, &(struct wish){ *b, true, true }) &&
	       fulfils(b, &(struct wish){ *a, true, true });
}

// The usual rule for the main table is ours, whether or not the host tells of it.
static bool is_usual(const struct route_rule *rule)
{
	struct route_rule usual =
		route_rule_of(ip_is_v4(rule->source), MAIN_RULE_PRIORITY, MAIN_TABLE);
	return rule->of_host && is_same(rule, &usual);
}

long rtnetlink_add_rule(struct netlink_request *request)
{
	struct wish wish;
	TRY(parse(request, &wish));
	struct route_rule *rule = &wish.rule;
	if (!rule->action || (rule->action == FR_ACT_TO_TBL && !wish.has_table))
		return -EINVAL;
	// With no priority, it comes just before the second.
	int seen = 0;
	LIST_FOR_EACH(other, &request->ns->route_rules, struct route_rule, node)
		if (!wish.has_priority && ip_is_v4(other->source) == ip_is_v4(rule->source) &&
		    ++seen == 2 && other->priority)
			rule->priority = other->priority - 1;
	LIST_FOR_EACH(other, &request->ns->route_rules, struct route_rule, node)
		if ((request->header.nlmsg_flags & NLM_F_EXCL) && is_same(other, rule))
			return -EEXIST;
	if (is_usual(rule))
		return 0;
	TRY(route_rule_add(request->ns, rule));
	announce(request, rule);
	return 0;
}

long rtnetlink_delete_rule(struct netlink_request *request)
{
	struct wish wish;
	TRY(parse(request, &wish));
	if (is_usual(&wish.rule))
		return 0;
	LIST_FOR_EACH(rule, &request->ns->route_rules, struct route_rule, node)
		if (request->is_of_host ? rule->of_host && is_same(rule, &wish.rule)
					: fulfils(rule, &wish)) {
			request->ns->differs_from_host |= rule->of_host && !request->is_of_host;
			announce(request, rule);
			route_rule_remove(request->ns, rule);
			return 0;
		}
	return request->is_of_host ? 0 : -ENOENT;
}
