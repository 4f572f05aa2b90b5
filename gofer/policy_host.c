// What a policy learns from the host: its own addresses, its hosts file and its name servers.
#include <fcntl.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>

#include "base/host.h"
#include "base/text.h"
#include "gofer/gofer.h"
#include "gofer/policy.h"

#define BLANKS " \t\r\n"
enum { LINE_SIZE = 16384 };

static void list_free(struct ifaddrs **list)
{
	freeifaddrs(*list);
}

static long read_addresses(struct net_policy *policy)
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

// The guest reads the same /etc/hosts, so no DNS answer would tell us the addresses of these names.
void net_policy_read_hosts(struct net_policy *policy, hostfd hosts)
{
	char buffer[BUFSIZ]; // a confined gofer cannot make the stat that would choose one
	CLEANUP(file_close) FILE *file = fdopen(hosts.raw, "r");
	if (!file) {
		hostfd_close(&hosts);
		return;
	}
	(void)setvbuf(file, buffer, _IOFBF, sizeof buffer);
	char line[LINE_SIZE], *rest;
	for (char *word; (word = next_line(file, line, &rest));) {
		uint8_t address[16];
		if (!address_parse(word, address))
			continue;
		while ((word = strtok_r(NULL, BLANKS, &rest)))
			if (name_normalise(word))
				net_policy_learn(policy, word, address, false);
	}
}

struct endpoint resolver_in_guest(size_t index)
{
	struct endpoint resolver = { .port = DNS_PORT };
	address_parse(RELAY_DNS_ADDRESS, resolver.address);
	resolver.address[sizeof resolver.address - 1] += index;
	return resolver;
}

// The last list in the file counts.
static void take_search_list(struct net_policy *policy, char *rest)
{
	policy->search_count = 0;
	for (char *word; (word = strtok_r(NULL, BLANKS, &rest));)
		if (policy->search_count < SEARCH_DOMAINS_MAX && name_normalise(word))
			memcpy(policy->search[policy->search_count++], word, strlen(word) + 1);
}

static void read_resolvers(struct net_policy *policy, const char *path, struct text *resolv_conf)
{
	CLEANUP(file_close) FILE *file = fopen(path, "re");
	char line[LINE_SIZE], *rest;
	for (char *word; (word = next_line(file, line, &rest));) {
		struct endpoint resolver = { .port = DNS_PORT };
		bool is_search = !strcmp(word, "search") || !strcmp(word, "domain");
		if (is_search || !strcmp(word, "options"))
			text_printf(resolv_conf, "%s %s\n", word, rest);
		if (is_search)
			take_search_list(policy, rest);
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

long net_policy_read_host(struct net_policy *policy, const char *resolvers_path,
			  struct text *resolv_conf)
{
	TRY(read_addresses(policy));
	read_resolvers(policy, resolvers_path, resolv_conf);
	net_policy_read_hosts(policy, (hostfd){ open("/etc/hosts", O_RDONLY | O_CLOEXEC) });
	return resolv_conf->failed ? -ENOMEM : 0;
}
