// /proc/PID/net and /proc/sys/net.
#include <stdio.h>

#include "net/core/interface.h"
#include "net/core/settings.h"
#include "net/namespace.h"
#include "net/netfilter/conntrack.h"
#include "net/netlink/netlink.h"
#include "net/summary.h"
#include "sentry/machine.h"
#include "sentry/proc/tables.h"
#include "sentry/published/published.h"
#include "sentry/socket/socket.h"

static struct net_ns *namespace_of(struct task *task)
{
	GUARD(&tasks_lock);
	return task->ns ? net_ns_get(task->ns->net) : NULL;
}

static long show_table(const struct proc_view *view, struct text *out)
{
	OWNED(net_ns) ns = namespace_of(view->task);
	if (!ns)
		return -ESRCH;
	if (view->entry->argument == NET_TABLE_TCP || view->entry->argument == NET_TABLE_TCP6) {
		host_listeners_refresh(ns);
		published_quiesce_all(); // the queues still hold what stubs have read
	}
	net_table_show(ns, view->entry->argument, view->opener, out);
	return 0;
}

static long show_netlink(const struct proc_view *view, struct text *out)
{
	OWNED(net_ns) ns = namespace_of(view->task);
	if (!ns)
		return -ESRCH;
	GUARD(&net_mutex);
	netlink_sockets_show(ns, out);
	return 0;
}

// The first CPU has taken every packet.
static long show_softnet(const struct proc_view *view, struct text *out)
{
	enum { CPU_COLUMN = 12, COLUMNS = 15 };
	OWNED(net_ns) ns = namespace_of(view->task);
	if (!ns)
		return -ESRCH;
	GUARD(&net_mutex);
	unsigned packets = 0;
	LIST_FOR_EACH(interface, &ns->interfaces, struct interface, node)
		packets += (unsigned)interface->received.packets;
	for (int cpu = 0; cpu < machine.cpus; cpu++) {
		const unsigned row[COLUMNS] = { cpu ? 0 : packets, [CPU_COLUMN] = (unsigned)cpu };
		for (int i = 0; i < COLUMNS; i++)
			text_printf(out, "%08x%c", row[i], i + 1 < COLUMNS ? ' ' : '\n');
	}
	return 0;
}

#define TABLE(name, table) PROC_FILE(name, 0444, show_table, .argument = NET_TABLE_##table)

const struct proc_entry proc_net_tables[] = {
	PROC_EMPTY("anycast6"),
	TABLE("arp", ARP),
	TABLE("dev", DEV),
	TABLE("fib_trie", FIB_TRIE),
	TABLE("icmp", ICMP),
	TABLE("icmp6", ICMP6),
	TABLE("if_inet6", IF_INET6),
	TABLE("igmp", IGMP),
	TABLE("igmp6", IGMP6),
	TABLE("ipv6_route", IPV6_ROUTE),
	PROC_FILE("netlink", 0444, show_netlink),
	TABLE("netstat", NETSTAT),
	TABLE("packet", PACKET),
	PROC_TEXT("psched", "000003e8 00000040 000f4240 3b9aca00"),
	TABLE("raw", RAW),
	TABLE("raw6", RAW6),
	TABLE("route", ROUTE),
	TABLE("snmp", SNMP),
	TABLE("snmp6", SNMP6),
	TABLE("sockstat", SOCKSTAT),
	TABLE("sockstat6", SOCKSTAT6),
	PROC_FILE("softnet_stat", 0444, show_softnet),
	TABLE("tcp", TCP),
	TABLE("tcp6", TCP6),
	TABLE("udp", UDP),
	TABLE("udp6", UDP6),
	TABLE("unix", UNIX),
	PROC_END,
};

static long show_setting(const struct proc_view *view, struct text *out)
{
	net_setting_show(view->reader->ns->net, view->entry->name, out);
	return 0;
}

long proc_net_sysctl_set(struct net_ns *ns, const struct proc_entry *entry, const char *text)
{
	return entry->show == show_setting ? net_setting_store(ns, entry->name, text) : -ENOENT;
}

static long store_setting(const struct proc_view *view, const char *text)
{
	struct net_ns *ns = view->reader->ns->net;
	return net_capable(ns, view->opener, CAP_NET_ADMIN)
		       ? proc_net_sysctl_set(ns, view->entry, text)
		       : -EPERM;
}

// An entry's argument is its enum conf, and for "all" and "default" also which of them it is in.
static int conf_owner(const struct proc_view *view)
{
	return -(view->entry->argument / CONFS) ?: (int)view->number;
}

static long show_conf(const struct proc_view *view, struct text *out)
{
	GUARD(&net_mutex);
	const int *values = net_conf_of(view->reader->ns->net, conf_owner(view));
	if (values)
		text_printf(out, "%d\n", values[view->entry->argument % CONFS]);
	return values ? 0 : -ENOENT;
}

static long store_conf(const struct proc_view *view, const char *text)
{
	struct net_ns *ns = view->reader->ns->net;
	long value;
	TRY(net_capable(ns, view->opener, CAP_NET_ADMIN) ? proc_parse_number(text, &value)
							 : -EPERM);
	NET_GUARD(ns);
	return net_conf_set(ns, conf_owner(view), view->entry->argument % CONFS, value);
}

long proc_net_conf_set(struct net_ns *ns, const char *name, const char *text)
{
	char owner[IFNAMSIZ], last[32], whole[40], version;
	if (sscanf(name, "net%*[./]ipv%c%*[./]conf%*[./]%15[^./]%*[./]%31s", &version, owner,
		   last) != 3)
		return -ENOENT;
	snprintf(whole, sizeof whole, "ipv%c.%s", version, last);
	long conf = TRY(net_conf_find(whole)), value;
	TRY(proc_parse_number(text, &value));
	NET_GUARD(ns);
	const struct interface *interface = interface_by_name(ns, owner);
	return net_conf_set(ns,
			    interface			? interface->index
			    : !strcmp(owner, "all")	? CONF_OF_ALL
			    : !strcmp(owner, "default") ? CONF_OF_NEW
							: 0,
			    (enum conf)conf, value);
}

// With the argument 1, how many there may be.
static long show_connections(const struct proc_view *view, struct text *out)
{
	struct net_ns *ns = view->reader->ns->net;
	GUARD(&net_mutex);
	text_printf(out, "%zu\n",
		    view->entry->argument ? CONNECTIONS_MAX
		    : ns->netfilter	  ? conntrack_of(ns)->count
					  : 0);
	return 0;
}

// One setting serves both versions of IP.
static long show_hop_limit(const struct proc_view *view, struct text *out)
{
	net_setting_show(view->reader->ns->net, "ip_default_ttl", out);
	return 0;
}

#define SETTING(name) \
	PROC_FILE(name, 0644, show_setting, .store = store_setting, .is_of_network = true)
#define TIMEOUT(id, name, seconds) SETTING("nf_conntrack_" name),
#define CONF(version, name, owner)                                                    \
	PROC_FILE(#name, 0644, show_conf, .store = store_conf, .is_of_network = true, \
		  .argument = CONF##version##_##name - (owner)*CONFS),
#define OF_ONE(version, name, first, most) CONF(version, name, 0)
#define OF_ALL(version, name, first, most) CONF(version, name, CONF_OF_ALL)
#define OF_NEW(version, name, first, most) CONF(version, name, CONF_OF_NEW)
#define IPV6_FILES(OF) IPV6_CONFS(OF) PROC_FILE("hop_limit", 0444, show_hop_limit),
#define CONF_DIR(name, LIST, OF) \
	PROC_DIR_OF(name, .children = (const struct proc_entry[]){ LIST(OF) PROC_END })
#define CONF_DIRS(LIST, members)                                                                \
	PROC_DIR_OF("conf", .series = &(members),                                               \
		    .children = (const struct proc_entry[]){ CONF_DIR("all", LIST, OF_ALL),     \
							     CONF_DIR("default", LIST, OF_NEW), \
							     PROC_END })

static const struct proc_entry ipv4_conf = CONF_DIR("", IPV4_CONFS, OF_ONE),
			       ipv6_conf = CONF_DIR("", IPV6_FILES, OF_ONE);
static const struct proc_series ipv4_confs = PROC_INTERFACES(&ipv4_conf),
				ipv6_confs = PROC_INTERFACES(&ipv6_conf);

const struct proc_entry proc_net_sysctls[] = {
	PROC_DIR("bridge", SETTING("bridge-nf-call-arptables"), SETTING("bridge-nf-call-ip6tables"),
		 SETTING("bridge-nf-call-iptables")),
	PROC_DIR("core", PROC_TEXT("optmem_max", "131072"), PROC_TEXT("rmem_default", "212992"),
		 PROC_TEXT("rmem_max", "4194304"), SETTING("somaxconn"),
		 PROC_TEXT("wmem_default", "212992"), PROC_TEXT("wmem_max", "4194304")),
	PROC_DIR("ipv4", CONF_DIRS(IPV4_CONFS, ipv4_confs), SETTING("icmp_echo_ignore_all"),
		 SETTING("icmp_echo_ignore_broadcasts"), SETTING("ip_default_ttl"),
		 SETTING("ip_forward"), SETTING("ip_local_port_range"),
		 SETTING("ip_local_reserved_ports"), SETTING("ip_nonlocal_bind"),
		 SETTING("ip_unprivileged_port_start"), SETTING("ping_group_range"),
		 PROC_TEXT("tcp_allowed_congestion_control", "reno cubic"),
		 PROC_TEXT("tcp_available_congestion_control", "reno cubic"),
		 PROC_TEXT("tcp_congestion_control", "cubic"), PROC_TEXT("tcp_dsack", "1"),
		 PROC_TEXT("tcp_ecn", "0"), PROC_TEXT("tcp_fastopen", "1"),
		 SETTING("tcp_fin_timeout"), SETTING("tcp_keepalive_intvl"),
		 SETTING("tcp_keepalive_probes"), SETTING("tcp_keepalive_time"),
		 SETTING("tcp_max_syn_backlog"), PROC_TEXT("tcp_recovery", "1"),
		 SETTING("tcp_retries2"), SETTING("tcp_rmem"), PROC_TEXT("tcp_sack", "1"),
		 SETTING("tcp_slow_start_after_idle"), SETTING("tcp_syn_retries"),
		 SETTING("tcp_syncookies"), PROC_TEXT("tcp_timestamps", "1"),
		 SETTING("tcp_tw_reuse"), PROC_TEXT("tcp_window_scaling", "1"),
		 SETTING("tcp_wmem")),
	PROC_DIR("ipv6", PROC_TEXT("bindv6only", "0"), CONF_DIRS(IPV6_FILES, ipv6_confs)),
	PROC_DIR("netfilter",
		 CONNTRACK_TIMEOUTS(TIMEOUT)
			 PROC_FILE("nf_conntrack_count", 0444, show_connections),
		 PROC_FILE("nf_conntrack_max", 0444, show_connections, .argument = 1),
		 PROC_TEXT("nf_conntrack_tcp_be_liberal", "1")),
	PROC_DIR("unix", PROC_TEXT("max_dgram_qlen", "512")),
	PROC_END,
};
