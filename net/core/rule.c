// Routing rules. One list holds those of both IP versions, by priority.
#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>

#include "net/core/route.h"

struct route_rule route_rule_of(bool v4, uint32_t priority, uint32_t table)
{
	return (struct route_rule){ .action = FR_ACT_TO_TBL,
				    .origin = RTPROT_KERNEL,
				    .priority = priority,
				    .table = table,
				    .suppressed_prefix = -1,
				    .source = ip_any(v4),
				    .destination = ip_any(v4),
				    .last_uid = UINT32_MAX };
}

long route_rules_prepare(struct net_ns *ns)
{
	if (ns->has_rules)
		return 0;
	const struct route_rule first[] = {
		route_rule_of(true, 0, RT_TABLE_LOCAL),
		route_rule_of(true, MAIN_RULE_PRIORITY, MAIN_TABLE),
		route_rule_of(true, MAIN_RULE_PRIORITY + 1, RT_TABLE_DEFAULT),
		route_rule_of(false, 0, RT_TABLE_LOCAL),
		route_rule_of(false, MAIN_RULE_PRIORITY, MAIN_TABLE),
	};
	for (size_t i = ns->rule_count; i < ARRAY_SIZE(first); i++)
		TRY(route_rule_add(ns, &first[i]));
	ns->has_rules = true;
	return 0;
}

long route_rule_add(struct net_ns *ns, const struct route_rule *rule)
{
	if (MAX(rule->source_prefix, rule->destination_prefix) > ip_size(rule->source) * 8 ||
	    ip_is_v4(rule->source) != ip_is_v4(rule->destination) ||
	    (rule->action == FR_ACT_GOTO && rule->table <= rule->priority))
		return -EINVAL;
	if (ns->rule_count == RULES_MAX)
		return -ENOSPC;
	struct route_rule *added = mem_dup(ns->account, rule, sizeof *rule);
	if (!added)
		return -ENOMEM;
	added->node = (struct list_node){ 0 };
	struct list_node *next = NULL;
	LIST_FOR_EACH(other, &ns->route_rules, struct route_rule, node)
		if (!next && other->priority > rule->priority)
			next = &other->node;
	list_insert(&ns->route_rules, next, &added->node);
	ns->rule_count++;
	return 0;
}

void route_rule_remove(struct net_ns *ns, struct route_rule *rule)
{
	list_remove(&ns->route_rules, &rule->node);
	ns->rule_count--;
	mem_free(rule);
}

static bool names(const char *name, const struct interface *interface)
{
	return !*name || (interface && !strcmp(name, interface->name));
}

bool route_rule_matches(const struct net_ns *ns, const struct route_rule *rule,
			const struct route_key *key)
{
	bool v4 = ip_is_v4(key->destination);
	if (ip_is_v4(rule->source) != v4)
		return false;
	struct ip_address source = ip_is_any(key->source) ? ip_any(v4) : key->source;
	bool matches =
		ip_in_network(source, rule->source, rule->source_prefix) &&
		ip_in_network(key->destination, rule->destination, rule->destination_prefix) &&
		!((key->mark ^ rule->mark) & rule->mark_mask) && key->uid >= rule->first_uid &&
		key->uid <= rule->last_uid &&
		(!rule->protocol || rule->protocol == key->protocol) &&
		names(rule->incoming, key->incoming ?: ns->loopback) &&
		(!*rule->outgoing || names(rule->outgoing, interface_by_index(ns, key->device)));
	return matches != rule->inverts;
}
