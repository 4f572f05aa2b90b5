// A policy's sources: the user's flags and the host's own settings.
#include <ctype.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/host.h"
#include "base/text.h"
#include "gofer/gofer.h"
#include "gofer/policy.h"

#define BLANKS " \t\r\n"
enum { VALUE_SIZE = HOST_NAME_SIZE + 16, LINE_SIZE = 4096 };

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

static void to_lower_case(char *text)
{
	for (; *text; text++)
		*text = (char)tolower((unsigned char)*text);
}

static const char *parse_name(char *text, struct net_rule *rule)
{
	to_lower_case(text);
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

static void list_free(struct ifaddrs **list)
{
	freeifaddrs(*list);
}

static long survey_addresses(struct net_policy *policy)
{
	CLEANUP(list_free) struct ifaddrs *list = NULL;
	TRY(HOST(getifaddrs(&list)));
	size_t count = 0;
	for (const struct ifaddrs *at = list; at; at = at->ifa_next)
		count++;
	policy->own_addresses = NEW_ARRAY(&kernel_account, struct endpoint, count);
	if (!policy->own_addresses)
		return -ENOMEM;
	for (const struct ifaddrs *at = list; at; at = at->ifa_next)
		if (at->ifa_addr &&
		    (at->ifa_addr->sa_family == AF_INET || at->ifa_addr->sa_family == AF_INET6))
			policy->own_addresses[policy->own_count++] =
				endpoint_of_socket(at->ifa_addr);
	return 0;
}

static void file_close(FILE **file)
{
	if (*file)
		(void)fclose(*file);
}

// Gives the first word of the next line that has one, and in *rest the others.
static char *next_line(FILE *file, char line[static LINE_SIZE], char **rest)
{
	while (file && fgets(line, LINE_SIZE, file)) {
		line[strcspn(line, "#\r\n")] = 0;
		char *word = strtok_r(line, BLANKS, rest);
		if (word)
			return word;
	}
	return NULL;
}

// The guest reads the same file, and so never asks us for these names.
static void survey_hosts(struct net_policy *policy)
{
	CLEANUP(file_close) FILE *file = fopen("/etc/hosts", "re");
	char line[LINE_SIZE], *rest;
	for (char *word; (word = next_line(file, line, &rest));) {
		uint8_t address[16];
		if (!address_parse(word, address))
			continue;
		while ((word = strtok_r(NULL, BLANKS, &rest))) {
			to_lower_case(word);
			net_policy_learn(policy, word, address, false);
		}
	}
}

struct endpoint resolver_in_guest(size_t index)
{
	struct endpoint resolver = { .port = DNS_PORT };
	address_parse(RELAY_DNS_ADDRESS, resolver.address);
	resolver.address[sizeof resolver.address - 1] += index;
	return resolver;
}

static void survey_resolvers(struct net_policy *policy, struct text *resolv_conf)
{
	CLEANUP(file_close) FILE *file = fopen("/etc/resolv.conf", "re");
	char line[LINE_SIZE], *rest;
	for (char *word; (word = next_line(file, line, &rest));) {
		struct endpoint resolver = { .port = DNS_PORT };
		// Under an allowlist, a search would only make names that are refused.
		if (policy->allows_public && (!strcmp(word, "search") || !strcmp(word, "domain")))
			text_printf(resolv_conf, "%s %s\n", word, rest);
		else if (!strcmp(word, "nameserver") && policy->resolver_count < RESOLVERS_MAX &&
			 (word = strtok_r(NULL, BLANKS, &rest)) &&
			 address_parse(word, resolver.address))
			policy->resolvers[policy->resolver_count++] = resolver;
	}
	if (!policy->resolver_count)
		policy->resolvers[policy->resolver_count++] =
			endpoint_of_ipv4(INADDR_LOOPBACK, DNS_PORT);
	for (size_t i = 0; i < policy->resolver_count; i++) {
		char text[ENDPOINT_TEXT_SIZE];
		struct endpoint resolver = resolver_in_guest(i);
		endpoint_to_text(&resolver, text);
		text_printf(resolv_conf, "nameserver %.*s\n", (int)strcspn(text, ":"), text);
	}
}

long net_policy_survey(struct net_policy *policy, struct text *resolv_conf)
{
	TRY(survey_addresses(policy));
	survey_hosts(policy);
	survey_resolvers(policy, resolv_conf);
	return resolv_conf->failed ? -ENOMEM : 0;
}
