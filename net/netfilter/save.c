// The guest's rule set, as its listing, and the tracked connections. The rules of a host's
// namespace are not saved, since a restored sandbox takes those of its new one.
#include "net/core/save.h"
#include "net/netfilter/ruleset.h"

#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>

static long append(void *context, uint16_t type, struct cursor body)
{
	struct text *out = context;
	netlink_append(out, type, body);
	return out->failed ? -ENOMEM : 0;
}

static long code_rules(struct snapshot *s, struct net_ns *ns)
{
	struct batch b = { ns, FROM_SNAPSHOT };
	TEXT(listed, ns->account);
	for (enum nft_kind kind = 0; kind < KINDS && !s->loading; kind++)
		TRY(nft_list_all(&(struct listing){ ns, false, append, &listed }, &b, kind));
	const void *messages = listed.data;
	size_t len = listed.len;
	TRY(snapshot_span(s, &messages, &len, SIZE_MAX));
	long loaded = s->loading ? nft_load(&b, cursor_of(messages, len)) : 0;
	TRY(loaded == -ENOMEM ? loaded : SNAP_CHECK(s, !loaded));
	return SNAP(s, ns->netfilter->generation);
}

static long code_side(struct snapshot *s, struct connection_side *side)
{
	struct tuple *t = &side->tuple;
	TRY(snapshot_ip(s, &t->address[SOURCE]) ?: snapshot_ip(s, &t->address[DESTINATION]));
	TRY(SNAP(s, t->port[SOURCE], t->port[DESTINATION], t->zone, t->protocol, t->is_answer,
		 side->sent, side->acked));
	return SNAP_CHECK(s, t->is_answer <= 1 && ip_is_v4(t->address[SOURCE]) ==
							  ip_is_v4(t->address[DESTINATION]));
}

// `saved` is NULL when loading.
static long code_connection(struct snapshot *s, struct net_ns *ns, struct connection *saved)
{
	struct connection *c = saved ?: connection_new(ns, &(struct tuple){ 0 });
	if (!c)
		return -ENOMEM;
	const struct tuple *first = &c->sides[ORIGINAL].tuple, *reply = &c->sides[REPLY].tuple;
	uint32_t status = c->status,
		 seconds_left = (uint32_t)(connection_time_left(ns, c) / SECOND + 1);
	TRY(code_side(s, &c->sides[ORIGINAL]) ?: code_side(s, &c->sides[REPLY]));
	TRY(SNAP(s, status, seconds_left, c->mark, c->tcp_state));
	if (saved)
		return 0;
	c->status = status & ~IPS_CONFIRMED;
	c->timer.deadline = ns->now + seconds_left * SECOND;
	return SNAP_CHECK(
		s, c->tcp_state < TCP_CONNTRACK_MAX && first->protocol == reply->protocol &&
			   ip_is_v4(first->address[SOURCE]) == ip_is_v4(reply->address[SOURCE]) &&
			   connection_confirm(ns, c) == 0);
}

long netfilter_snapshot(struct snapshot *s, struct net_ns *ns)
{
	if (s->version < 2 || !TRY(snapshot_flag(s, ns->netfilter)))
		return 0;
	TRY(netfilter_prepare(ns));
	TRY(code_rules(s, ns));
	if (!s->loading)
		TREE_FOR_EACH(c, &conntrack_of(ns)->by_id, struct connection, id_node)
			if (c->status & IPS_CONFIRMED)
				TRY(snapshot_flag(s, true) < 0 ? -ENOMEM
							       : code_connection(s, ns, c));
	while (TRY(snapshot_flag(s, false)))
		TRY(code_connection(s, ns, NULL));
	return 0;
}
