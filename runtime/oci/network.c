// The host's kernel keeps the addresses and routes, which engines read and change later on. Routing
// rules make it drop what comes from outside, which a packet socket has seen by then.
#include "runtime/oci/network.h"

#include <fcntl.h>
#include <linux/fib_rules.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "base/relay_protocol.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/netlink.h"
#include "runtime/support/lasting.h"

// By their priorities. A namespace begins with RULE_LOCAL_FIRST, which the others replace.
enum rule { RULE_LOCAL_FIRST, RULE_EXCEPTION, RULE_DROP_OUTSIDE, RULE_LOCAL, RULE_COUNT };

static struct {
	bool is_borrowed;
	hostfd port_range;
	char old_port_range[32];
} network;

// What the host's kernel must still hear: the answers to Docker's DNS queries, and over IPv6 the
// advertisements of routers, without which its addresses and routes would expire.
static void describe_exception(int family, struct netlink_answer *body)
{
	static const uint8_t all_nodes[16] = { 0xff, 2, [15] = 1 };
	struct fib_rule_port_range from = { DNS_PORT, DNS_PORT };
	struct fib_rule_port_range to = { HOST_PORT_FIRST, HOST_PORT_LAST };
	if (family == AF_INET) {
		answer_add(body, FRA_SPORT_RANGE, &from, sizeof from);
		answer_add(body, FRA_DPORT_RANGE, &to, sizeof to);
	} else {
		answer_add(body, FRA_DST, all_nodes, sizeof all_nodes);
	}
}

static long change_rule(hostfd socket, int family, enum rule rule, bool add)
{
	struct fib_rule_hdr header = { (uint8_t)family, .table = RT_TABLE_LOCAL,
				       .action = FR_ACT_TO_TBL };
	if (rule == RULE_DROP_OUTSIDE)
		header = (struct fib_rule_hdr){ (uint8_t)family, .action = FR_ACT_BLACKHOLE,
						.flags = FIB_RULE_INVERT };
	if (rule == RULE_EXCEPTION && family == AF_INET6)
		header.dst_len = sizeof(struct in6_addr) * 8;
	struct netlink_answer body;
	answer_begin(&body, &header, sizeof header);
	answer_add_u32(&body, FRA_PRIORITY, rule);
	if (rule == RULE_DROP_OUTSIDE)
		answer_add(&body, FRA_IIFNAME, "lo", sizeof "lo");
	if (rule == RULE_EXCEPTION)
		describe_exception(family, &body);
	long result = host_netlink_ask(socket, add ? RTM_NEWRULE : RTM_DELRULE,
				       add ? NLM_F_CREATE | NLM_F_EXCL : 0,
				       cursor_of(body.buffer, body.out.len), NULL);
	// A stand-in that was killed has left its rules behind.
	return result == -EEXIST || result == -ENOENT ? 0 : result;
}

static long set_rules(hostfd socket, int family, bool silent)
{
	if (!silent)
		TRY(change_rule(socket, family, RULE_LOCAL_FIRST, true));
	for (enum rule rule = RULE_EXCEPTION; rule < RULE_COUNT; rule++)
		TRY(change_rule(socket, family, rule, silent));
	return silent ? change_rule(socket, family, RULE_LOCAL_FIRST, false) : 0;
}

static long set_silent(bool silent)
{
	OWNED_FD routing = HOSTFD_NONE;
	TRY(host_netlink_open(NETLINK_ROUTE, 0, &routing));
	TRY(set_rules(routing, AF_INET, silent));
	long result = set_rules(routing, AF_INET6, silent);
	bool has_ipv6 = result >= 0 || access("/proc/net/if_inet6", F_OK) == 0;
	return has_ipv6 ? result : 0;
}

bool network_rule_is_ours(struct cursor body)
{
	struct fib_rule_hdr header;
	netlink_take_fixed(&body, &header, sizeof header);
	struct cursor name;
	return header.action == FR_ACT_BLACKHOLE && (header.flags & FIB_RULE_INVERT) &&
	       netlink_u32_or(body, FRA_PRIORITY, 0) == RULE_DROP_OUTSIDE &&
	       netlink_find(body, FRA_IIFNAME, &name) == 0 && name.left == sizeof "lo" &&
	       memcmp(name.at, "lo", sizeof "lo") == 0;
}

static long narrow_port_range(void)
{
	network.port_range.raw = open("/proc/sys/net/ipv4/ip_local_port_range", O_RDWR | O_CLOEXEC);
	TRY(HOST(network.port_range.raw));
	TRY(HOST(pread(network.port_range.raw, network.old_port_range,
		       sizeof network.old_port_range - 1, 0)));
	return HOST(dprintf(network.port_range.raw, "%d %d", HOST_PORT_FIRST, HOST_PORT_LAST));
}

// An abstract name belongs to the namespace, and lasts as long as the stand-in.
static long claim(void)
{
	struct sockaddr_un name = { AF_UNIX, "\0picket-network" };
	int holder = (int)TRY(HOST(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)));
	return HOST(bind(holder, (struct sockaddr *)&name, sizeof name));
}

static long take_over(const char *path)
{
	if (*path)
		TRY(log_failure(claim(),
				"cannot have the network namespace %s, which another "
				"sandbox may hold",
				path));
	network.is_borrowed = *path;
	if (narrow_port_range() < 0)
		log_warning("cannot set ip_local_port_range: Docker cannot look up outside names");
	return log_failure(set_silent(true), "cannot add routing rules to the network namespace");
}

void network_give_back(void)
{
	if (!network.is_borrowed)
		return;
	IGNORE(pwrite(network.port_range.raw, network.old_port_range,
		      strlen(network.old_port_range), 0));
	IGNORE(set_silent(false));
}

bool network_is_of(hostfd ns, const char *process)
{
	struct stat ours, theirs;
	return fstat(ns.raw, &ours) == 0 &&
	       stat(lasting_printf("/proc/%s/ns/net", process), &theirs) == 0 &&
	       ours.st_ino == theirs.st_ino;
}

// Gives whether we are now in another namespace than the host's.
static long enter(const char *path)
{
	if (!path || (!*path && geteuid() != 0))
		return false;
	if (!*path)
		return HOST(unshare(CLONE_NEWNET)) ?: true;
	OWNED_FD ns = { (int)TRY(HOST(open(path, O_RDONLY | O_CLOEXEC))) };
	if (network_is_of(ns, "self") || network_is_of(ns, "1"))
		return false;
	return HOST(setns(ns.raw, CLONE_NEWNET)) ?: true;
}

// Engines name the namespace of a running container by its process, and their own by a mount.
static bool belongs_to_a_process(const char *path)
{
	char *rest;
	return strncmp(path, "/proc/", 6) == 0 && strtol(path + 6, &rest, 10) > 0 &&
	       strcmp(rest, "/ns/net") == 0;
}

// Without root, a new namespace cannot be made, and specs leave it out for that reason alone.
static long choose_for_host_network(const char *path)
{
	if (path && !*path)
		return NETWORK_LOOPBACK;
	if (settings.allows_host_network)
		return NETWORK_RELAYED;
	if (geteuid() != 0) {
		log_warning("the container has only a loopback; --network=host shares the host's");
		return NETWORK_LOOPBACK;
	}
	log_error("the container asks for the host's network, which the settings do not allow: "
		  "give picket --network=host to allow it, or --network=none for a loopback alone");
	return -EPERM;
}

long network_enter(const char *path, bool is_shared)
{
	bool is_private =
		TRY(log_failure(enter(path), "cannot enter the network namespace %s", path));
	if (settings.no_network)
		return NETWORK_LOOPBACK;
	if (is_shared)
		return settings.egress ? NETWORK_RELAYED : NETWORK_LOOPBACK;
	if (!is_private)
		return choose_for_host_network(path);
	if (belongs_to_a_process(path)) {
		log_error("cannot share the network of %s: that process is not a picket container, "
			  "and would lose its traffic",
			  path);
		return -EBUSY;
	}
	if (settings.egress)
		return NETWORK_RELAYED;
	TRY(take_over(path));
	return NETWORK_LINKS;
}
