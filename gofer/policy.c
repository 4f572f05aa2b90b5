// The relay's decisions. Whoever controls a name controls its answers in DNS, so an answer never
// opens the way to the host itself, and opens a private address only for a name given in full.
#include "gofer/policy.h"

#include <stdio.h>
#include <string.h>

#include "base/account.h"

enum { LEARNED_MAX = 16384 };

struct learned {
	struct hash_node hash_node;
	struct list_node order_node; // only if it may be forgotten
	uint8_t address[16];
	bool from_dns;
	char name[];
};

static bool rule_has_name(const struct net_rule *rule, const char *name)
{
	if (!rule->name || !rule->is_wildcard)
		return rule->name && strcmp(rule->name, name) == 0;
	size_t len = strlen(name), suffix = strlen(rule->name);
	return len > suffix + 1 && name[len - suffix - 1] == '.' &&
	       strcmp(name + len - suffix, rule->name) == 0;
}

static bool is_named(const struct net_policy *policy, const char *name)
{
	for (size_t i = 0; i < policy->rule_count; i++)
		if (rule_has_name(&policy->rules[i], name))
			return true;
	return false;
}

bool net_policy_allows_name(const struct net_policy *policy, const char *name)
{
	return policy->allows_public || is_named(policy, name);
}

static uint64_t hash_of(const uint8_t address[16])
{
	return hash_bytes(address, 16, 0);
}

static struct learned *find_learned(const struct net_policy *policy, const char *name,
				    const uint8_t address[16])
{
	HASH_FOR_EACH(known, &policy->learned, hash_of(address), struct learned, hash_node)
		if (memcmp(known->address, address, 16) == 0 && strcmp(known->name, name) == 0)
			return known;
	return NULL;
}

void net_policy_learn(struct net_policy *policy, const char *name, const uint8_t address[16],
		      bool from_dns)
{
	if (!is_named(policy, name))
		return;
	struct learned *learned = find_learned(policy, name, address);
	if (!learned) {
		size_t size = strlen(name) + 1;
		learned = NEW_FLEX(&kernel_account, struct learned, name, size);
		if (!learned)
			return;
		memcpy(learned->name, name, size);
		memcpy(learned->address, address, sizeof learned->address);
		learned->from_dns = from_dns;
		hash_insert(&policy->learned, &learned->hash_node, hash_of(address));
	}
	if (!learned->from_dns)
		return;
	list_remove(&policy->learned_order, &learned->order_node);
	list_append(&policy->learned_order, &learned->order_node);
	if (policy->learned.count > LEARNED_MAX) {
		SCRATCH struct learned *oldest =
			LIST_FIRST_ITEM(&policy->learned_order, struct learned, order_node);
		list_remove(&policy->learned_order, &oldest->order_node);
		hash_remove(&policy->learned, &oldest->hash_node);
	}
}

// A range admits a special address only if it is no wider than *prefix.
static enum address_scope scope_of(const struct net_policy *policy, const uint8_t address[16],
				   unsigned *prefix)
{
	enum address_scope scope = address_scope(address, prefix);
	for (size_t i = 0; i < policy->own_count; i++) {
		if (memcmp(policy->own_addresses[i].address, address, 16) == 0) {
			*prefix = scope == SCOPE_PUBLIC ? ADDRESS_BITS : *prefix;
			return SCOPE_HOST;
		}
	}
	return scope;
}

static bool rule_has_port(const struct net_rule *rule, const struct endpoint *to)
{
	return !rule->to.port || rule->to.port == to->port;
}

static bool range_admits(const struct net_rule *rule, const struct endpoint *to,
			 unsigned least_prefix)
{
	return !rule->name && rule_has_port(rule, to) && rule->prefix >= least_prefix &&
	       address_is_ipv4(rule->to.address) == address_is_ipv4(to->address) &&
	       address_is_within(to->address, rule->to.address, rule->prefix);
}

static bool name_admits(const struct net_policy *policy, const struct learned *learned,
			const struct endpoint *to, enum address_scope scope)
{
	for (const struct net_rule *rule = policy->rules; rule < policy->rules + policy->rule_count;
	     rule++) {
		enum address_scope furthest = rule->is_wildcard	  ? SCOPE_PUBLIC
					      : learned->from_dns ? SCOPE_PRIVATE
								  : SCOPE_HOST;
		if (scope <= furthest && rule_has_port(rule, to) &&
		    rule_has_name(rule, learned->name))
			return true;
	}
	return false;
}

bool net_policy_allows(const struct net_policy *policy, const struct endpoint *to,
		       char remedy[static REMEDY_SIZE])
{
	endpoint_to_text(to, remedy);
	unsigned least_prefix;
	enum address_scope scope = scope_of(policy, to->address, &least_prefix);
	if (scope == SCOPE_PUBLIC && policy->allows_public)
		return true;
	for (size_t i = 0; i < policy->rule_count; i++)
		if (range_admits(&policy->rules[i], to, least_prefix))
			return true;
	HASH_FOR_EACH(learned, &policy->learned, hash_of(to->address), struct learned, hash_node) {
		if (memcmp(learned->address, to->address, 16) != 0)
			continue;
		if (scope != SCOPE_HOST || !learned->from_dns)
			(void)snprintf(remedy, REMEDY_SIZE, to->port ? "%s:%u" : "%s",
				       learned->name, to->port);
		if (name_admits(policy, learned, to, scope))
			return true;
	}
	return false;
}
