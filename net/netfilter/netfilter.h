// Netfilter: nftables, connection tracking and NAT, for IPv4 and IPv6.
//
// Theory of operation
//
// A rule set is a tree of objects (ruleset.h): tables hold chains, sets and counters, chains hold
// rules, and sets hold elements. A rule is a list of expressions, each of which is parsed once and
// then run on every packet that reaches it. iptables' matches and targets are expressions too.
//
// Every object keeps the attributes that made it, and a listing is those attributes with the live
// state put in. So a listing is also a batch that makes the same rule set. Snapshots, and the rules
// of a host's namespace, come in that way, through the one parser.
//
// A batch changes the rule set in place and logs each step. No packet moves meanwhile, since the
// lock is held, and a batch that fails is undone from its log.
//
// Trust:   rules and packets are hostile. The egress policy is enforced outside of this process, on
//          the addresses that packets have in the end.
// Locking: the namespace is locked throughout.
// Linux:   the families ip, ip6 and inet. TCP's windows are not tracked, and there are no helpers.
#pragma once

#include "net/ip/ip.h"

// For struct net_protocols.
MUST_USE long netfilter_apply(struct net_ns *ns, unsigned hook, struct packet *packet,
			      struct egress *egress);
MUST_USE long nfnetlink_serve(struct netlink_request *request, struct cursor *more);
MUST_USE long conntrack_find_translation(struct net_ns *ns, struct endpoint local,
					 struct endpoint remote, struct translation *out);

MUST_USE long netfilter_snapshot(struct snapshot *s, struct net_ns *ns);
void netfilter_free(struct net_ns *ns);
