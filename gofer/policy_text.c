// Making a policy, from the user's flags or for a container.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gofer/gofer.h"
#include "gofer/policy.h"

enum { VALUE_SIZE = HOST_NAME_SIZE + 16 };

static bool parse_number(const char *text, unsigned least, unsigned most, unsigned *out)
{
	char *end;
	unsigned long number = strtoul(text, &end, 10);
	*out = (unsigned)number;
	return isdigit((unsigned char)*text) && !*end && number >= least && number <= most;
}

// Cuts ":PORT" off the end of `text`.
static bool take_port(char *text, uint16_t *out)
{
	char *colon = strrchr(text, ':');
	unsigned port;
	if (!colon || !parse_number(colon + 1, 1, UINT16_MAX, &port))
		return false;
	*colon = 0;
	*out = (uint16_t)port;
	return true;
}

static char *without_brackets(char *text)
{
	size_t len = strlen(text);
	if (text[0] != '[' || text[len - 1] != ']')
		return text;
	text[len - 1] = 0;
	return text + 1;
}

void name_to_lower_case(char *text)
{
	for (; *text; text++)
		*text = (char)tolower((unsigned char)*text);
}

static const char *parse_name(char *text, struct net_rule *rule)
{
	name_to_lower_case(text);
	rule->is_wildcard = strncmp(text, "*.", 2) == 0;
	text += rule->is_wildcard ? 2 : 0;
	size_t len = strlen(text);
	if (len && text[len - 1] == '.')
		text[--len] = 0;
	if (!len || len >= HOST_NAME_SIZE || text[0] == '.' || strstr(text, "..") ||
	    strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != len ||
	    strspn(text, "0123456789.") == len)
		return "it is not a name, a *.wildcard, an address or a range";
	rule->name = mem_strdup(&kernel_account, text);
	return rule->name ? NULL : "there is no memory";
}

static const char *parse_host(char *text, struct net_rule *rule)
{
	char *slash = strchr(text, '/');
	if (slash)
		*slash = 0;
	text = without_brackets(text);
	if (!address_parse(text, rule->to.address))
		return slash ? "only an address can have a /prefix" : parse_name(text, rule);
	unsigned skipped = address_is_ipv4(rule->to.address) ? IPV4_PREFIX : 0;
	unsigned prefix = ADDRESS_BITS - skipped;
	if (slash && !parse_number(slash + 1, 0, prefix, &prefix))
		return "the prefix is out of range";
	rule->prefix = skipped + prefix;
	return NULL;
}

const char *net_policy_allow(struct net_policy *policy, const char *text)
{
	char value[VALUE_SIZE];
	if (policy->rule_count == POLICY_RULES_MAX)
		return "there are too many";
	if ((size_t)snprintf(value, sizeof value, "%s", text) >= sizeof value)
		return "it is too long";
	if (strstr(value, "://"))
		return "give only the host of a URL";
	// A bare IPv6 address has colons of its own.
	const char *colon = strrchr(value, ':'), *slash = strchr(value, '/');
	bool has_port = colon && (colon == strchr(value, ':') || colon[-1] == ']' ||
				  (slash && slash < colon));
	struct net_rule rule = { 0 };
	if (has_port && !take_port(value, &rule.to.port))
		return "a port is from 1 to 65535";
	const char *complaint =
		parse_host(has_port || !slash ? without_brackets(value) : value, &rule);
	if (!complaint)
		policy->rules[policy->rule_count++] = rule;
	return complaint;
}

const char *net_policy_publish(struct net_policy *policy, const char *text)
{
	if (policy->port_count == POLICY_PORTS_MAX)
		return "there are too many";
	char value[VALUE_SIZE];
	bool has_address = strchr(text, ':') != strrchr(text, ':');
	(void)snprintf(value, sizeof value, "%s%s", has_address ? "" : "127.0.0.1:", text);
	struct published_port port = { 0 };
	char *protocol = strchrnul(value, '/');
	port.is_udp = strcmp(protocol, "/udp") == 0;
	if (port.is_udp || strcmp(protocol, "/tcp") == 0)
		*protocol = 0;
	if (!take_port(value, &port.guest_port) || !take_port(value, &port.host.port) ||
	    !address_parse(without_brackets(value), port.host.address))
		return "it is not [ADDRESS:]HOST_PORT:GUEST_PORT[/udp]";
	policy->ports[policy->port_count++] = port;
	return NULL;
}

struct net_policy *net_policy_of_container(void)
{
	static struct net_policy policy;
	policy.mirrors = true;
	policy.rules[0] = (struct net_rule){ .to = endpoint_of_ipv4(ENGINE_RESOLVER, DNS_PORT),
					     .prefix = ADDRESS_BITS };
	policy.rule_count = 1;
	return &policy;
}
