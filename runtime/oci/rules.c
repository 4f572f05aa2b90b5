// Rules that match only the address of Docker's resolver are honoured, since the gofer relays those
// packets through the host's own stack.
#include "runtime/oci/rules.h"

#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

// After libc's, whose definitions they then leave alone.
#include <linux/fib_rules.h>
#include <linux/netfilter_arp/arp_tables.h>
#include <linux/netfilter_ipv4/ip_tables.h>
#include <linux/netfilter_ipv6/ip6_tables.h>
#include <linux/xfrm.h>

#include "base/log.h"
#include "base/relay_protocol.h"
#include "runtime/oci/netlink.h"
#include "runtime/oci/network.h"
#include "runtime/oci/nftables.h"
#include "runtime/oci/traffic_control.h"
#include "runtime/support/child.h"
#include "runtime/support/lasting.h"

enum { FOUND = -ECANCELED, ATTEMPTS = 8 };

long rules_found(struct rules_finding *finding, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	if (!*finding->name)
		vsnprintf(finding->name, sizeof finding->name, format, arguments);
	va_end(arguments);
	return FOUND;
}

struct routing_rules {
	struct rules_finding *finding;
	struct {
		bool has_any, has_main; // a rule that sends every packet to the main table
	} ipv4, ipv6;
	bool has_narrow_main; // by more than addresses
};

bool rules_use_table(const struct rules_finding *finding, uint8_t table)
{
	return table == RT_TABLE_MAIN || (finding->has_more_tables && table < RT_TABLE_DEFAULT);
}

static bool goes_by_address(const struct fib_rule_hdr *rule, struct cursor attributes)
{
	const uint32_t known = 1U << FRA_TABLE | 1U << FRA_PRIORITY | 1U << FRA_PROTOCOL |
			       1U << FRA_SUPPRESS_PREFIXLEN | 1U << FRA_SRC | 1U << FRA_DST;
	struct nlattr header;
	while (cur_bytes(&attributes, &header, sizeof header) == 0 &&
	       cur_skip(&attributes, NLA_ALIGN(header.nla_len) - sizeof header) == 0)
		if (header.nla_type >= 32 || !(known & 1U << header.nla_type))
			return false;
	return !rule->tos && !(rule->flags & FIB_RULE_INVERT);
}

// The Sentry's rules go by addresses alone. While there are only the three tables that every
// namespace consults, no rule that looks one up changes anything.
static long take_routing_rule(void *context, struct cursor body)
{
	struct routing_rules *rules = context;
	struct rules_finding *finding = rules->finding;
	bool is_ours = network_rule_is_ours(body);
	finding->is_taken_over |= is_ours;
	struct fib_rule_hdr rule;
	netlink_take_fixed(&body, &rule, sizeof rule);
	bool is_plain = goes_by_address(&rule, body);
	bool is_usual = rule.action == FR_ACT_TO_TBL &&
			(is_plain || rule.table >= RT_TABLE_DEFAULT) &&
			netlink_u32_or(body, FRA_SUPPRESS_PREFIXLEN, UINT32_MAX) == UINT32_MAX &&
			netlink_u32_or(body, FRA_SUPPRESS_IFGROUP, UINT32_MAX) == UINT32_MAX;
	if (rule.family != AF_INET && rule.family != AF_INET6)
		return 0;
	__auto_type family = rule.family == AF_INET ? &rules->ipv4 : &rules->ipv6;
	family->has_any = true;
	family->has_main |=
		rule.table == RT_TABLE_MAIN && is_plain && !rule.src_len && !rule.dst_len;
	rules->has_narrow_main |= rule.table == RT_TABLE_MAIN && !is_plain;
	finding->has_more_tables |= is_usual && rule.table < RT_TABLE_DEFAULT;
	if (!is_ours && !is_usual)
		rules_found(finding, "the IPv%d routing rule with priority %u",
			    rule.family == AF_INET ? 4 : 6, netlink_u32_or(body, FRA_PRIORITY, 0));
	return 0; // ours may come later
}

static long find_in_routing_rules(struct rules_finding *finding)
{
	struct routing_rules rules = { finding };
	TRY(host_netlink_dump(NETLINK_ROUTE, RTM_GETRULE, take_routing_rule, &rules));
	if (finding->has_more_tables && rules.has_narrow_main)
		return rules_found(
			finding,
			"several routing tables, and a rule that goes by more than addresses");
	bool ipv4_lacks = rules.ipv4.has_any && !rules.ipv4.has_main;
	if (ipv4_lacks || (rules.ipv6.has_any && !rules.ipv6.has_main))
		return rules_found(finding,
				   "IPv%d routing rules that keep packets from the main table",
				   ipv4_lacks ? 4 : 6);
	return 0;
}

static bool has_attribute(struct cursor attributes, uint16_t type)
{
	struct cursor value;
	return netlink_find(attributes, type, &value) == 0;
}

// A route of the Sentry's goes by destination alone, to one interface and gateway.
static long check_route(struct rules_finding *finding, const struct rtmsg *route,
			struct cursor attributes)
{
	if (route->rtm_src_len || route->rtm_tos)
		return rules_found(finding,
				   "a route that depends on the source or the type of service");
	if (route->rtm_table != RT_TABLE_MAIN && route->rtm_type == RTN_LOCAL)
		return rules_found(finding, "a local route outside the local table");
	if (has_attribute(attributes, RTA_ENCAP))
		return rules_found(finding, "a route with encapsulation");
	// The host spells a nexthop object out, unless net.ipv4.nexthop_compat_mode is off.
	if (route->rtm_type == RTN_UNICAST && !has_attribute(attributes, RTA_OIF) &&
	    !has_attribute(attributes, RTA_MULTIPATH))
		return rules_found(finding, "a route that names only a nexthop object");
	return 0;
}

// The Sentry lacks the default table, and the local one, which holds what the kernel derives from
// addresses.
static long take_route(void *finding, struct cursor body)
{
	struct rtmsg route;
	TRY(cur_bytes(&body, &route, sizeof route));
	if ((route.rtm_flags & RTM_F_CLONED) ||
	    (route.rtm_family != AF_INET && route.rtm_family != AF_INET6))
		return 0;
	if (rules_use_table(finding, route.rtm_table))
		return check_route(finding, &route, body);
	bool is_local = route.rtm_table == RT_TABLE_LOCAL;
	bool is_skipped =
		is_local ? route_type_refuses(route.rtm_type) || route.rtm_type == RTN_UNICAST
			 : route.rtm_table == RT_TABLE_DEFAULT;
	if (!is_skipped)
		return 0;
	return rules_found(finding, "a route in the %s table", is_local ? "local" : "default");
}

static long take_ipsec_policy(void *finding, struct cursor body)
{
	return rules_found(finding, "an IPsec policy");
}

// They differ in the part of an entry that matches addresses, and ARP has fewer hooks.
static const struct legacy {
	const char *program, *names;
	int family, level, get_info, get_entries;
	size_t info_size, match_size, offsets_at, entry_size;
} legacies[] = {
	{ "iptables", "ip_tables_names", AF_INET, SOL_IP, IPT_SO_GET_INFO, IPT_SO_GET_ENTRIES,
	  sizeof(struct ipt_getinfo), sizeof(struct ipt_ip),
	  offsetof(struct ipt_entry, target_offset), sizeof(struct ipt_entry) },
	{ "ip6tables", "ip6_tables_names", AF_INET6, SOL_IPV6, IP6T_SO_GET_INFO,
	  IP6T_SO_GET_ENTRIES, sizeof(struct ip6t_getinfo), sizeof(struct ip6t_ip6),
	  offsetof(struct ip6t_entry, target_offset), sizeof(struct ip6t_entry) },
	{ "arptables", "arp_tables_names", AF_INET, SOL_IP, ARPT_SO_GET_INFO, ARPT_SO_GET_ENTRIES,
	  sizeof(struct arpt_getinfo), sizeof(struct arpt_arp),
	  offsetof(struct arpt_entry, target_offset), sizeof(struct arpt_entry) },
};

static bool is_resolver(struct in_addr address, struct in_addr mask)
{
	return address.s_addr == htobe32(ENGINE_RESOLVER) && mask.s_addr == UINT32_MAX;
}

static bool is_zero(struct cursor bytes)
{
	for (size_t i = 0; i < bytes.left; i++)
		if (bytes.at[i])
			return false;
	return true;
}

// Takes one entry. Policies, and the starts and ends of chains, are entries too.
static long take_legacy_entry(const struct legacy *legacy, struct cursor *entries,
			      bool *is_honoured)
{
	struct cursor entry = *entries, target = *entries, match;
	struct {
		uint16_t target, next;
	} offsets;
	TRY(cur_split(&entry, legacy->match_size, &match));
	TRY(cur_skip(&entry, legacy->offsets_at - legacy->match_size));
	TRY(cur_bytes(&entry, &offsets, sizeof offsets));
	TRY(cur_skip(entries, MAX(offsets.next, legacy->entry_size)));
	TRY(cur_skip(&target, offsets.target));
	struct xt_entry_target kind;
	int verdict = 0;
	TRY(cur_bytes(&target, &kind, sizeof kind));
	if (!*kind.u.user.name)
		TRY(cur_bytes(&target, &verdict, sizeof verdict));
	*is_honoured = offsets.target == legacy->entry_size && is_zero(match) &&
		       (verdict == -NF_ACCEPT - 1 || verdict == XT_RETURN ||
			strcmp(kind.u.user.name, XT_ERROR_TARGET) == 0);
	struct ipt_ip ip;
	if (match.left == sizeof ip && cur_bytes(&match, &ip, sizeof ip) == 0)
		*is_honoured |= (is_resolver(ip.src, ip.smsk) && !(ip.invflags & IPT_INV_SRCIP)) ||
				(is_resolver(ip.dst, ip.dmsk) && !(ip.invflags & IPT_INV_DSTIP));
	return 0;
}

// -EAGAIN if it changed meanwhile.
static long find_in_legacy_table(const struct legacy *legacy, const char *name,
				 struct rules_finding *finding)
{
	OWNED_FD fd = { (int)TRY(HOST(socket(legacy->family, SOCK_DGRAM | SOCK_CLOEXEC, 0))) };
	union {
		struct ipt_getinfo ip;
		struct arpt_getinfo arp;
	} info = { 0 };
	snprintf(info.ip.name, sizeof info.ip.name, "%s", name);
	socklen_t size = (socklen_t)legacy->info_size;
	TRY(HOST(getsockopt(fd.raw, legacy->level, legacy->get_info, &info, &size)));
	unsigned len = legacy->info_size == sizeof info.arp ? info.arp.size : info.ip.size;
	SCRATCH struct ipt_get_entries *table =
		mem_alloc_flex(&kernel_account, sizeof *table, len, 1);
	if (!table)
		return -ENOMEM;
	memcpy(table->name, info.ip.name, sizeof table->name);
	table->size = len;
	size = (socklen_t)sizeof *table + len;
	TRY(HOST(getsockopt(fd.raw, legacy->level, legacy->get_entries, table, &size)));
	bool is_honoured = true;
	for (struct cursor rest = cursor_of(table->entrytable, len); is_honoured && rest.left;)
		TRY(take_legacy_entry(legacy, &rest, &is_honoured));
	return is_honoured
		       ? 0
		       : rules_found(finding,
				     "a netfilter rule or drop policy in the legacy %s table %s",
				     legacy->program, name);
}

// Asking for a table would make it, so only those that /proc lists are read.
static long find_in_legacy(const struct legacy *legacy, struct rules_finding *finding)
{
	static hostfd directory;
	if (!directory.raw)
		directory.raw = (int)TRY(HOST(open("/proc/self/net", O_PATH | O_CLOEXEC)));
	OWNED_FD list = { openat(directory.raw, legacy->names, O_RDONLY | O_CLOEXEC) };
	if (list.raw < 0)
		return errno == ENOENT ? 0 : -errno;
	char names[512] = "", *rest;
	TRY(HOST(read(list.raw, names, sizeof names - 1)));
	for (char *name = strtok_r(names, "\n", &rest); name; name = strtok_r(NULL, "\n", &rest)) {
		long result = -EAGAIN;
		for (int i = 0; i < ATTEMPTS && result == -EAGAIN; i++)
			result = find_in_legacy_table(legacy, name, finding);
		TRY(result);
	}
	return 0;
}

static long find_in_legacies(struct rules_finding *finding)
{
	for (size_t i = 0; i < ARRAY_SIZE(legacies); i++)
		TRY(find_in_legacy(&legacies[i], finding));
	return 0;
}

bool rules_have_legacy(void)
{
	return find_in_legacies(&(struct rules_finding){ 0 }) < 0;
}

static long take_link(void *finding, struct cursor body)
{
	const char *skipped = NULL;
	TRY(traffic_control_find(body, &skipped));
	TRY(cur_skip(&body, sizeof(struct ifinfomsg)));
	return skipped ? rules_found(finding, "%s on %s", skipped, netlink_text(body, IFLA_IFNAME))
		       : 0;
}

static long find_anywhere(struct rules_finding *finding, struct text *nftables)
{
	TRY(find_in_routing_rules(finding));
	TRY(host_netlink_dump(NETLINK_ROUTE, RTM_GETLINK, take_link, finding));
	TRY(host_netlink_dump(NETLINK_ROUTE, RTM_GETROUTE, take_route, finding));
	long result =
		host_netlink_dump(NETLINK_XFRM, XFRM_MSG_GETPOLICY, take_ipsec_policy, finding);
	if (result != -EPROTONOSUPPORT) // else the host has no IPsec
		TRY(result);
	TRY(find_in_legacies(finding));
	return nftables_read(finding, nftables);
}

void rules_find(struct rules_finding *out, struct text *nftables)
{
	*out = (struct rules_finding){ 0 };
	long result = find_anywhere(out, nftables);
	if (result < 0)
		rules_found(out, "rules that cannot be read (%s)", strerror((int)-result));
}

long rules_refuse(const struct rules_finding *finding)
{
	if (!*finding->name)
		return 0;
	log_error("the network namespace has %s, which picket cannot honour", finding->name);
	return -ENOTSUP;
}

struct visit {
	hostfd ns;
	struct rules_finding *finding;
};

static long visit_namespace(const void *argument)
{
	const struct visit *visit = argument;
	TRY(HOST(setns(visit->ns.raw, CLONE_NEWNET)));
	TEXT(nftables, &kernel_account);
	rules_find(visit->finding, &nftables);
	return 0;
}

// In a child, since a rootless engine's runtime may not return to the namespace that it left.
long rules_refuse_beside(pid_t stand_in)
{
	const char *path = lasting_printf("/proc/%d/ns/net", stand_in);
	OWNED_FD ns = { (int)TRY(
		log_failure(HOST(open(path, O_RDONLY | O_CLOEXEC)), "cannot open %s", path)) };
	if (network_is_of(ns, "self"))
		return 0;
	struct visit visit = { ns, mmap(NULL, sizeof *visit.finding, PROT_READ | PROT_WRITE,
					MAP_SHARED | MAP_ANONYMOUS, -1, 0) };
	if (visit.finding == MAP_FAILED)
		return log_failure(-errno, "cannot read the network's rules");
	TRY(child_run(&(struct child){ "reading the network's rules", visit_namespace, &visit }));
	return visit.finding->is_taken_over ? rules_refuse(visit.finding) : 0;
}
