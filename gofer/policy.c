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

// The length of what comes before ".domain" in `name`, or 0 if it does not end so.
static size_t stem_length(const char *name, const char *domain)
{
	size_t len = strlen(name), suffix = strlen(domain) + 1;
	bool is_below = len > suffix && name[len - suffix] == '.' &&
			strcmp(name + len - suffix + 1, domain) == 0;
	return is_below ? len - suffix : 0;
}

// A name in a rule means what it does on the host, where the search list may complete it.
static bool rule_has_name(const struct net_policy *policy, const struct net_rule *rule,
			  const char *name)
{
	if (!rule->name || rule->is_wildcard)
		return rule->name && stem_length(name, rule->name);
	size_t len = strlen(rule->name);
	if (strncmp(name, rule->name, len) != 0)
		return false;
	for (size_t i = 0; i < policy->search_count && !rule->is_absolute; i++)
		if (stem_length(name, policy->search[i]) == len)
			return true;
	return !name[len];
}

static bool rule_has_port(const struct net_rule *rule, uint16_t port)
{
	return !rule->to.port ||
	       (port >= rule->to.port && port - rule->to.port <= rule->more_ports);
}

static bool is_named(const struct net_policy *policy, const char *name)
{
	for (size_t i = 0; i < policy->rule_count; i++)
		if (rule_has_name(policy, &policy->rules[i], name))
			return true;
	return false;
}

bool net_policy_allows_name(const struct net_policy *policy, const char *name)
{
	return policy->allows_public || is_named(policy, name);
}

bool net_policy_is_search_step(const struct net_policy *policy, const char *name,
			       const char *denied)
{
	char other[2 * HOST_NAME_SIZE];
	for (size_t i = 0; i < policy->search_count; i++) {
		int len = (int)stem_length(name, policy->search[i]);
		if (!len)
			continue;
		(void)snprintf(other, sizeof other, "%.*s", len, name);
		if (strcmp(other, denied) == 0 || is_named(policy, other))
			return true;
		for (size_t later = i + 1; later < policy->search_count; later++) {
			(void)snprintf(other, sizeof other, "%.*s.%s", len, name,
				       policy->search[later]);
			if (is_named(policy, other))
				return true;
		}
	}
	return false;
}

// A client that found a site through the search list calls it by its short name.
static bool rule_has_short_name(const struct net_policy *policy, const struct net_rule *rule,
				const char *name)
{
	// A wildcard admits only short names without a dot. Otherwise *.corp with the search domain
	// corp would admit every site, as other.example.corp.
	if (!rule->name || (rule->is_wildcard && strchr(name, '.')))
		return false;
	for (size_t i = 0; i < policy->search_count; i++) {
		char full[2 * HOST_NAME_SIZE];
		(void)snprintf(full, sizeof full, "%s.%s", name, policy->search[i]);
		if (rule->is_wildcard ? stem_length(full, rule->name) : !strcmp(full, rule->name))
			return true;
	}
	return false;
}

bool net_policy_allows_site(const struct net_policy *policy, const char *name, uint16_t port)
{
	for (const struct net_rule *rule = policy->rules; rule < policy->rules + policy->rule_count;
	     rule++)
		if (rule_has_port(rule, port) &&
		    (rule_has_name(policy, rule, name) || rule_has_short_name(policy, rule, name)))
			return true;
	return false;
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

static bool range_admits(const struct net_rule *rule, const struct endpoint *to,
			 unsigned least_prefix)
{
	return !rule->name && rule_has_port(rule, to->port) && rule->prefix >= least_prefix &&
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
		if (scope <= furthest && rule_has_port(rule, to->port) &&
		    rule_has_name(policy, rule, learned->name))
			return true;
	}
	return false;
}

static bool address_admits(const struct net_policy *policy, const struct endpoint *to)
{
	unsigned least_prefix;
	if (scope_of(policy, to->address, &least_prefix) == SCOPE_PUBLIC && policy->allows_public)
		return true;
	for (size_t i = 0; i < policy->rule_count; i++)
		if (range_admits(&policy->rules[i], to, least_prefix))
			return true;
	return false;
}

bool net_policy_allows_address(const struct net_policy *policy, const struct endpoint *to)
{
	// "localhost" is the name of an address, not of one site there.
	const struct learned *local = find_learned(policy, "localhost", to->address);
	return address_admits(policy, to) || (local && address_is_loopback(to->address) &&
					      name_admits(policy, local, to, SCOPE_HOST));
}

bool net_policy_allows(const struct net_policy *policy, const struct endpoint *to,
		       char remedy[static REMEDY_SIZE])
{
	endpoint_to_text(to, remedy);
	if (address_admits(policy, to))
		return true;
	unsigned least_prefix;
	enum address_scope scope = scope_of(policy, to->address, &least_prefix);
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
