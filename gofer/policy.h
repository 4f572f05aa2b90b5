// What the relay may reach. The launcher fills a policy in from the user's flags.
#pragma once

#include "base/hash.h"
#include "base/relay_protocol.h"
#include "gofer/address.h"

enum { POLICY_RULES_MAX = 1024, POLICY_PORTS_MAX = 256, HOST_NAME_SIZE = 254 };
// The guest finds the host's resolvers at RELAY_DNS_ADDRESS and the addresses after it.
enum { RESOLVERS_MAX = 3 };

struct net_rule {
	char *name; // in lower case; NULL for a range of addresses
	bool is_wildcard;
	struct endpoint to; // port 0 is any
	unsigned prefix;    // of the 128 bits
};

struct published_port {
	struct endpoint host;
	uint16_t guest_port;
	bool is_udp;
};

// A zeroed policy allows nothing.
struct net_policy {
	bool allows_public; // --net
	bool mirrors;	    // the Sentry may ask for listeners
	size_t rule_count, port_count, resolver_count, own_count;
	struct net_rule rules[POLICY_RULES_MAX];
	struct published_port ports[POLICY_PORTS_MAX];
	struct endpoint resolvers[RESOLVERS_MAX];
	struct endpoint *own_addresses; // the host's

	struct hash_table learned; // of the addresses that allowed names have had
	struct list learned_order;
};

static inline bool net_policy_reaches_out(const struct net_policy *policy)
{
	return policy->allows_public || policy->rule_count;
}

static inline bool net_policy_is_empty(const struct net_policy *policy)
{
	return !net_policy_reaches_out(policy) && !policy->port_count;
}

// The values of --allow-net and of -p. Each gives NULL, or what is wrong with the text.
const char *net_policy_allow(struct net_policy *policy, const char *text);
const char *net_policy_publish(struct net_policy *policy, const char *text);

struct text;
// After the flags: reads the host's addresses, /etc/hosts and /etc/resolv.conf, and writes what
// the guest's resolv.conf should say.
MUST_USE long net_policy_survey(struct net_policy *policy, struct text *resolv_conf);

// Where the guest finds resolver number `index`.
struct endpoint resolver_in_guest(size_t index);

// `name` is in lower case, without a final dot.
bool net_policy_allows_name(const struct net_policy *policy, const char *name);
// Records an address of `name`. One that the host's own files gave is trusted more than DNS is.
void net_policy_learn(struct net_policy *policy, const char *name, const uint8_t address[16],
		      bool from_dns);
// `remedy` becomes the value of --allow-net that names it, and so would allow it if it is refused.
// An echo has port 0.
enum { REMEDY_SIZE = HOST_NAME_SIZE + 8 };
bool net_policy_allows(const struct net_policy *policy, const struct endpoint *to,
		       char remedy[static REMEDY_SIZE]);

// Rules and learned names are kept in that form.
void name_to_lower_case(char *text);
