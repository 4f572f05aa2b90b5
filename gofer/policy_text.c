// Making a policy, from the user's flags or for a container.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gofer/gofer.h"
#include "gofer/policy.h"

#define BLANKS " \t\r\n"
#define DIGITS "0123456789"
#define PORT_COMPLAINT "a port is from 1 to 65535, or a range such as 8000-8010"
enum { ITEM_SIZE = HOST_NAME_SIZE + 32 };

struct ports {
	unsigned first, more;
};

static bool parse_number(const char *text, unsigned least, unsigned most, unsigned *out)
{
	char *end;
	unsigned long number = strtoul(text, &end, 10);
	*out = (unsigned)number;
	return isdigit((unsigned char)*text) && !*end && number >= least && number <= most;
}

static bool parse_ports(char *text, struct ports *out)
{
	const char *first = strsep(&text, "-");
	unsigned last;
	if (!parse_number(first, 1, UINT16_MAX, &out->first) ||
	    !parse_number(text ?: first, out->first, UINT16_MAX, &last))
		return false;
	out->more = last - out->first;
	return true;
}

// Cuts `text` at its last `mark`, and gives what came after it, or NULL.
static char *cut_last(char *text, char mark)
{
	char *found = strrchr(text, mark);
	if (found)
		*found++ = 0;
	return found;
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

bool name_normalise(char *text)
{
	to_lower_case(text);
	size_t len = strlen(text);
	if (len && text[len - 1] == '.')
		text[--len] = 0;
	// A name that ends in a number is a mistyped address, such as 10.1 or 10.0.0.1-9.
	const char *dot = strrchr(text, '.'), *last = dot ? dot + 1 : text;
	return len < HOST_NAME_SIZE && text[0] != '.' && !strstr(text, "..") &&
	       strspn(text, "abcdefghijklmnopqrstuvwxyz" DIGITS "-_.") == len &&
	       last[strspn(last, DIGITS "-")];
}

static const char *explain_bad_name(const char *text)
{
	for (const char *at = text; *at; at++)
		if (!isascii(*at))
			return "give an international name in its xn-- form";
	if (text[0] == '.' || strchr(text, '*'))
		return "a wildcard is written *.example.org, a range 10.1.0.0/16, and --net allows "
		       "every site";
	if (*text && !text[strspn(text, DIGITS ".-")])
		return "an address is written 10.1.2.3, a range 10.1.0.0/16, and a port HOST:PORT";
	return "it is not a name, a *.wildcard, an address or a range";
}

static const char *parse_name(char *text, struct net_rule *rule)
{
	rule->is_wildcard = strncmp(text, "*.", 2) == 0;
	text += rule->is_wildcard ? 2 : 0;
	rule->is_absolute = *text && text[strlen(text) - 1] == '.';
	if (!name_normalise(text))
		return explain_bad_name(text);
	rule->name = mem_strdup(&kernel_account, text);
	return rule->name ? NULL : "there is no memory";
}

static const char *parse_host(char *text, struct net_rule *rule)
{
	const char *bits = cut_last(text, '/');
	text = without_brackets(text);
	if (!address_parse(text, rule->to.address))
		return bits ? "a name can have no path or /prefix: a rule admits a whole site"
			    : parse_name(text, rule);
	unsigned skipped = strchr(text, ':') ? 0 : IPV4_PREFIX;
	unsigned least = !skipped && address_is_ipv4(rule->to.address) ? IPV4_PREFIX : 0;
	unsigned prefix = ADDRESS_BITS - skipped;
	if (bits && !parse_number(bits, least, prefix, &prefix))
		return "the prefix is out of range";
	rule->prefix = skipped + prefix;
	return NULL;
}

// Leaves the host and port of a URL in *text.
static const char *strip_url(char **text, struct ports *ports)
{
	static const struct {
		const char *start;
		unsigned port;
	} schemes[] = { { "http://", 80 },
			{ "https://", 443 },
			{ "ws://", 80 },
			{ "wss://", 443 },
			{ "ssh://", 22 } };
	for (size_t i = 0; i < ARRAY_SIZE(schemes); i++)
		if (strncmp(*text, schemes[i].start, strlen(schemes[i].start)) == 0)
			ports->first = schemes[i].port;
	*text = strstr(*text, "://") + strlen("://");
	char *path = *text + strcspn(*text, "/?#");
	if (*path && strcmp(path, "/") != 0)
		return "leave out the URL's path: a rule admits a whole site";
	*path = 0;
	return NULL;
}

static const char *allow_item(struct net_policy *policy, char *text)
{
	if (policy->rule_count == POLICY_RULES_MAX)
		return "there are more than 1024 rules";
	struct ports ports = { 0 };
	bool is_url = strstr(text, "://");
	const char *complaint = is_url ? strip_url(&text, &ports) : NULL;
	if (complaint)
		return complaint;
	if (strchr(text, '@'))
		return "leave out the user's name";
	const char *colon = strrchr(text, ':'), *slash = strrchr(text, '/');
	if (slash && (!strcmp(slash, "/tcp") || !strcmp(slash, "/udp")))
		return "leave out the protocol: a rule admits both TCP and UDP";
	// A bare IPv6 address has colons of its own.
	bool has_port = colon && (colon == strchr(text, ':') || colon[-1] == ']' ||
				  (slash && slash < colon));
	if (has_port && !parse_ports(cut_last(text, ':'), &ports))
		return PORT_COMPLAINT;
	if (is_url && !ports.first)
		return "give the port for a URL of this scheme";
	struct net_rule rule = { .to.port = (uint16_t)ports.first,
				 .more_ports = (uint16_t)ports.more };
	complaint = parse_host(without_brackets(text), &rule);
	if (!complaint)
		policy->rules[policy->rule_count++] = rule;
	return complaint;
}

static bool parse_listen_address(char *text, uint8_t out[static 16])
{
	return address_parse(strcmp(text, "localhost") ? without_brackets(text) : "127.0.0.1", out);
}

static const char *publish_item(struct net_policy *policy, char *text)
{
	const char *protocol = cut_last(text, '/') ?: "tcp";
	struct published_port port = { endpoint_of_ipv4(INADDR_LOOPBACK, 0),
				       .is_udp = strcmp(protocol, "udp") == 0 };
	if (!port.is_udp && strcmp(protocol, "tcp") != 0)
		return "it is not [ADDRESS:][HOST_PORT:]GUEST_PORT[/tcp|/udp]";
	struct ports guest, host;
	char *last = cut_last(text, ':');
	if (!parse_ports(last ?: text, &guest))
		return PORT_COMPLAINT;
	host = guest;
	char *address = last ? text : NULL;
	const char *colon = strrchr(text, ':'), *before = colon ? colon + 1 : text;
	if (last && !before[strspn(before, DIGITS "-")]) {
		char *middle = cut_last(text, ':');
		if (strcmp(middle ?: text, "0") == 0)
			host.first = 0;
		else if (!parse_ports(middle ?: text, &host))
			return PORT_COMPLAINT;
		address = middle ? text : NULL;
	}
	if (address && !parse_listen_address(address, port.host.address))
		return "the address is not one such as 0.0.0.0, [::1] or localhost";
	if (host.more != guest.more)
		return "the two ranges differ in length";
	if (policy->port_count + host.more >= POLICY_PORTS_MAX)
		return "there are more than 256 ports";
	for (unsigned i = 0; i <= host.more; i++) {
		port.host.port = (uint16_t)(host.first ? host.first + i : 0);
		port.guest_port = (uint16_t)(guest.first + i);
		policy->ports[policy->port_count++] = port;
	}
	return NULL;
}

static const char *take_list(struct net_policy *policy, const char *text,
			     const char *(*take)(struct net_policy *policy, char *item))
{
	const char *complaint = "it is empty";
	while (*(text += strspn(text, BLANKS ","))) {
		char item[ITEM_SIZE];
		size_t len = strcspn(text, BLANKS ",");
		if (len >= sizeof item)
			return "it is too long";
		(void)snprintf(item, sizeof item, "%.*s", (int)len, text);
		text += len + strspn(text + len, BLANKS);
		if (*text && *text != ',')
			return "it has a space in it; commas separate the items of a list";
		to_lower_case(item);
		if ((complaint = take(policy, item)))
			break;
	}
	return complaint;
}

const char *net_policy_allow(struct net_policy *policy, const char *text)
{
	return take_list(policy, text, allow_item);
}

const char *net_policy_publish(struct net_policy *policy, const char *text)
{
	return take_list(policy, text, publish_item);
}

static bool has_rule(const struct net_policy *policy, const struct net_rule *named)
{
	for (const struct net_rule *at = policy->rules; at < policy->rules + policy->rule_count;
	     at++)
		if (at->name && strcmp(at->name, named->name) == 0 &&
		    at->is_wildcard == named->is_wildcard &&
		    at->is_absolute == named->is_absolute && at->to.port == named->to.port &&
		    at->more_ports == named->more_ports)
			return true;
	return false;
}

static void drop_rules(struct net_policy *policy)
{
	while (policy->rule_count)
		mem_free(policy->rules[--policy->rule_count].name);
}

long net_policy_replace(struct net_policy *policy, bool allows_public, const char *rules)
{
	SCRATCH struct net_policy *next = NEW(&kernel_account, struct net_policy);
	if (!next)
		return -ENOMEM;
	if (*rules && net_policy_allow(next, rules)) {
		drop_rules(next);
		return -EINVAL;
	}
	bool has_every_name = true;
	for (size_t i = 0; i < policy->rule_count; i++)
		has_every_name &= !policy->rules[i].name || has_rule(next, &policy->rules[i]);
	drop_rules(policy);
	memcpy(policy->rules, next->rules, next->rule_count * sizeof next->rules[0]);
	policy->rule_count = next->rule_count;
	policy->allows_public = allows_public;
	return has_every_name;
}

struct net_policy *net_policy_of_container(void)
{
	static struct net_policy policy;
	policy.listens = true;
	policy.rules[0] = (struct net_rule){ .to = endpoint_of_ipv4(ENGINE_RESOLVER, DNS_PORT),
					     .prefix = ADDRESS_BITS };
	policy.rule_count = 1;
	return &policy;
}
