// What the relay may reach. The launcher fills a policy in from the user's flags.
#pragma once

#include "base/hash.h"
#include "base/relay_protocol.h"
#include "gofer/address.h"

enum { POLICY_RULES_MAX = 1024, POLICY_PORTS_MAX = 256, HOST_NAME_SIZE = 254 };
// The guest finds the host's resolvers at RELAY_DNS_ADDRESS and the addresses after it.
enum { RESOLVERS_MAX = 3, SEARCH_DOMAINS_MAX = 32 };

struct net_rule {
	char *name; // in lower case; NULL for a range of addresses
	bool is_wildcard;
	bool is_absolute;    // it had a final dot, so the search list does not apply
	struct endpoint to;  // port 0 is any
	uint16_t more_ports; // how many after that one
	unsigned prefix;     // of the 128 bits
};

struct published_port {
	struct endpoint host; // port 0 is any that is free, until it is bound
	uint16_t guest_port;
	bool is_udp;
	const char *path; // of a Unix socket, in place of `host`; or NULL
	hostfd socket;	  // once it is bound
};

// A zeroed policy allows nothing.
struct net_policy {
	bool allows_public; // --net
	bool listens;	    // the Sentry may ask for listeners
	bool is_exposed;    // and then others can reach those, and have listeners beside them
	bool is_hosts;	    // and it is told of those
	size_t rule_count, port_count, resolver_count, search_count, own_count;
	struct net_rule rules[POLICY_RULES_MAX];
	struct published_port ports[POLICY_PORTS_MAX];
	struct endpoint resolvers[RESOLVERS_MAX];
	char search[SEARCH_DOMAINS_MAX][HOST_NAME_SIZE]; // the host's search list
	struct endpoint *own_addresses;			 // the host's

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

// The values of --allow-net and of -p, which may be lists with commas. Each gives NULL, or what is
// wrong with the text.
const char *net_policy_allow(struct net_policy *policy, const char *text);
const char *net_policy_publish(struct net_policy *policy, const char *text);

// Gives whether each rule that had a name is still there, or a negative errno and changes nothing.
// `rules` may be empty.
MUST_USE long net_policy_replace(struct net_policy *policy, bool allows_public, const char *rules);
// Learns the addresses that a hosts file has for the names of the rules. Takes the descriptor.
void net_policy_read_hosts(struct net_policy *policy, hostfd file);
// In the launcher, which so learns a port that the host chose. Not for one with a path.
MUST_USE long published_port_bind(struct published_port *port);

struct text;
// After the flags: reads the host's addresses, /etc/hosts and that resolv.conf, and writes what
// the guest's resolv.conf should say.
MUST_USE long net_policy_read_host(struct net_policy *policy, const char *resolvers_path,
				   struct text *resolv_conf);

// Where the guest finds resolver number `index`.
struct endpoint resolver_in_guest(size_t index);

// `name` is in lower case, without a final dot.
bool net_policy_allows_name(const struct net_policy *policy, const char *name);
// Whether a resolver would try `name` on its way through the search list to an allowed name, or
// after it has been refused `denied`.
bool net_policy_is_search_step(const struct net_policy *policy, const char *name,
			       const char *denied);
// Whether a rule names the site that a client calls `name`. --net names none.
bool net_policy_allows_site(const struct net_policy *policy, const char *name, uint16_t port);
// Whether `to` is allowed whichever site is asked for there.
bool net_policy_allows_address(const struct net_policy *policy, const struct endpoint *to);
// Records an address of `name`. One that the host's own files gave is trusted more than DNS is.
void net_policy_learn(struct net_policy *policy, const char *name, const uint8_t address[16],
		      bool from_dns);
// `remedy` becomes the value of --allow-net that names it, and so would allow it if it is refused.
// An echo has port 0.
enum { REMEDY_SIZE = HOST_NAME_SIZE + 8 };
bool net_policy_allows(const struct net_policy *policy, const struct endpoint *to,
		       char remedy[static REMEDY_SIZE]);

// Puts a host name in lower case and drops a final dot. False if it is not a host name.
bool name_normalise(char *text);
