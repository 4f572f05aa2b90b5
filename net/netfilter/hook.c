// A packet's way through a hook: base chains by their priorities, with connection tracking and NAT
// between them at Linux's.
#include <limits.h>

#include "net/core/socket.h"
#include "net/netfilter/ruleset.h"

enum { PRIORITY_DNAT = -100, PRIORITY_SNAT = 100 };

static int run_rule(struct nft_rule *rule, struct evaluation *v)
{
	int verdict = NFT_CONTINUE;
	for (size_t i = 0; i < rule->count && verdict == NFT_CONTINUE; i++)
		verdict = rule->expressions[i].type->run(&rule->expressions[i], v);
	return verdict;
}

// Gives NF_ACCEPT or NF_DROP.
static int run_chain(struct nft_chain *chain, struct passage *p)
{
	uint8_t ip_header[IP_HEADER_MAX];
	struct evaluation v = { p, .ip_header = writer_of(ip_header, sizeof ip_header) };
	struct list_node *returns[CHAIN_DEPTH_MAX], *next = chain->rules.first;
	size_t depth = 0;
	while (next || depth) {
		if (!next) {
			next = returns[--depth];
			continue;
		}
		int verdict = run_rule(container_of(next, struct nft_rule, object.node), &v);
		next = verdict == NFT_RETURN ? NULL : next->next;
		if (verdict == NF_ACCEPT || verdict == NF_DROP)
			return verdict;
		if (verdict == NFT_JUMP) {
			CHECK(depth < CHAIN_DEPTH_MAX);
			returns[depth++] = next;
		}
		if (verdict == NFT_JUMP || verdict == NFT_GOTO)
			next = chain_of(v.target)->rules.first;
	}
	counts_add(&chain->counts, p->packet);
	return (int)chain->policy;
}

static bool applies(const struct nft_chain *chain, const struct packet *packet)
{
	const struct nft_table *table = chain->object.table;
	return !(table->flags & NFT_TABLE_F_DORMANT) &&
	       table->family != (packet_is_v4(packet) ? NFPROTO_IPV6 : NFPROTO_IPV4);
}

struct progress {
	struct list_node *next; // base chain
	bool reroutes;
};

static long run_chains(struct passage *p, struct progress *progress, int last_priority)
{
	for (; progress->next; progress->next = progress->next->next) {
		struct nft_chain *chain = container_of(progress->next, struct nft_chain, hook_node);
		uint32_t mark = p->packet->mark;
		if (chain->priority > last_priority)
			break;
		if (applies(chain, p->packet) && run_chain(chain, p) == NF_DROP)
			return -EPERM;
		progress->reroutes |= chain->type == CHAIN_ROUTE && p->packet->mark != mark;
	}
	return 0;
}

// The chains of type nat see only a connection's first packet, until one of them chooses.
static long translate(struct passage *p)
{
	LIST_FOR_EACH(chain, &p->ns->netfilter->hooked[p->hook][true], struct nft_chain, hook_node)
		if (nat_is_open(p) && applies(chain, p->packet) && run_chain(chain, p) == NF_DROP)
			return -EPERM;
	nat_bind(p,
		 (struct nat_range){ 0 }); // which may have to move its port out of another's way
	return nat_rewrite(p) < 0 ? -EPERM : 0;
}

static long pass(struct passage *p, struct progress *progress)
{
	if (!p->ns->netfilter->trackers[packet_is_v4(p->packet)] || p->hook == HOOK_FORWARD)
		return run_chains(p, progress, INT_MAX);
	bool enters = nat_end(p->hook) == DESTINATION;
	TRY(run_chains(p, progress, PRIORITY_CONNTRACK));
	if (enters)
		TRY(conntrack_follow(p));
	TRY(run_chains(p, progress, (enters ? PRIORITY_DNAT : PRIORITY_SNAT) - 1));
	TRY(translate(p));
	TRY(run_chains(p, progress, INT_MAX));
	if (enters || !p->connection)
		return 0;
	// An answer to a first packet that was refused makes no connection.
	if (!p->packet->tracking.is_reply)
		return connection_confirm(p->ns, p->connection) < 0 ? -EPERM : 0;
	if (p->egress && p->egress->interface == p->ns->loopback)
		connection_linger(p->ns, p->connection);
	return 0;
}

long netfilter_apply(struct net_ns *ns, unsigned hook, struct packet *packet, struct egress *egress)
{
	// What is sent in another host's stead has yet to arrive.
	if (hook == HOOK_PREROUTING)
		packet->stands_in = false;
	if (packet->stands_in && !address_owner(ns, packet->source))
		return 0;
	struct passage p = { ns, hook, packet, .egress = egress,
			     .connection = connection_by_id(ns, packet->tracking.id) };
	if (hook != HOOK_OUTPUT)
		p.in = packet->tracking.is_looped ? ns->loopback : packet->interface;
	struct progress progress = { ns->netfilter->hooked[hook][false].first };
	struct ip_address destination = packet->destination;
	TRY(pass(&p, &progress));
	if (hook == HOOK_INPUT) // an error that a protocol sends for it is tracked by its quote
		packet->tracking.id = 0;
	if (hook == HOOK_POSTROUTING)
		packet->tracking.is_looped = egress->interface == ns->loopback;
	if (hook != HOOK_OUTPUT ||
	    (!progress.reroutes && ip_equal(destination, packet->destination)))
		return 0;
	struct route_key key = route_key_of(packet);
	if (packet->sender) {
		key.device = packet->sender->options.device;
		key.uid = packet->sender->owner;
	}
	return route_find_for(ns, &key, egress);
}
