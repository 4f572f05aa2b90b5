// /proc/PID/net, /proc/sys/net and /sys/class/net.
#include <stdio.h>

#include "net/core/interface.h"
#include "net/core/settings.h"
#include "net/namespace.h"
#include "net/summary.h"
#include "sentry/proc/tables.h"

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
	net_table_show(ns, view->entry->argument, view->opener, out);
	return 0;
}

#define TABLE(name, table) PROC_FILE(name, 0444, show_table, .argument = NET_TABLE_##table)

const struct proc_entry proc_net_tables[] = {
	TABLE("arp", ARP),     TABLE("dev", DEV),	    TABLE("icmp", ICMP),
	TABLE("icmp6", ICMP6), TABLE("if_inet6", IF_INET6), TABLE("ipv6_route", IPV6_ROUTE),
	TABLE("raw", RAW),     TABLE("raw6", RAW6),	    TABLE("route", ROUTE),
	TABLE("snmp", SNMP),   TABLE("sockstat", SOCKSTAT), TABLE("sockstat6", SOCKSTAT6),
	TABLE("tcp", TCP),     TABLE("tcp6", TCP6),	    TABLE("udp", UDP),
	TABLE("udp6", UDP6),   TABLE("unix", UNIX),	    PROC_END,
};

static long show_setting(const struct proc_view *view, struct text *out)
{
	net_setting_show(view->reader->ns->net, view->entry->name, out);
	return 0;
}

static long show_ipv6(const struct proc_view *view, struct text *out)
{
	struct net_ns *ns = view->reader->ns->net;
	GUARD(&net_mutex);
	text_printf(out, "%d\n", ns->settings.ipv6_disabled[view->entry->argument]);
	return 0;
}

long proc_net_sysctl_set(struct net_ns *ns, const struct proc_entry *entry, const char *text)
{
	if (entry->show != show_ipv6)
		return entry->show == show_setting ? net_setting_store(ns, entry->name, text)
						   : -ENOENT;
	long disabled;
	TRY(proc_parse_number(text, &disabled));
	return net_disable_ipv6(ns, entry->argument, disabled);
}

static long store_setting(const struct proc_view *view, const char *text)
{
	struct net_ns *ns = view->reader->ns->net;
	return net_capable(ns, view->opener, CAP_NET_ADMIN)
		       ? proc_net_sysctl_set(ns, view->entry, text)
		       : -EPERM;
}

#define SETTING(name) PROC_FILE(name, 0644, show_setting, .store = store_setting)
#define IPV6_CONFIGURATION(name, scope)                                                   \
	PROC_DIR(name, PROC_FILE("disable_ipv6", 0644, show_ipv6, .store = store_setting, \
				 .argument = (scope)))

const struct proc_entry proc_net_sysctls[] = {
	PROC_DIR("core", PROC_TEXT("optmem_max", "131072"), PROC_TEXT("rmem_default", "212992"),
		 PROC_TEXT("rmem_max", "4194304"), SETTING("somaxconn"),
		 PROC_TEXT("wmem_default", "212992"), PROC_TEXT("wmem_max", "4194304")),
	PROC_DIR("ipv4", SETTING("ip_default_ttl"), SETTING("ip_forward"),
		 SETTING("ip_local_port_range"), SETTING("ip_local_reserved_ports"),
		 SETTING("ip_unprivileged_port_start"), SETTING("ping_group_range"),
		 PROC_TEXT("tcp_allowed_congestion_control", "reno cubic"),
		 PROC_TEXT("tcp_available_congestion_control", "reno cubic"),
		 PROC_TEXT("tcp_congestion_control", "cubic"), PROC_TEXT("tcp_fastopen", "0"),
		 SETTING("tcp_fin_timeout"), SETTING("tcp_keepalive_intvl"),
		 SETTING("tcp_keepalive_probes"), SETTING("tcp_keepalive_time"),
		 SETTING("tcp_max_syn_backlog"), SETTING("tcp_retries2"), SETTING("tcp_rmem"),
		 PROC_TEXT("tcp_sack", "1"), SETTING("tcp_slow_start_after_idle"),
		 SETTING("tcp_syn_retries"), SETTING("tcp_syncookies"), SETTING("tcp_tw_reuse"),
		 SETTING("tcp_wmem")),
	PROC_DIR("ipv6", PROC_TEXT("bindv6only", "0"),
		 PROC_DIR("conf", IPV6_CONFIGURATION("all", IPV6_OF_ALL),
			  IPV6_CONFIGURATION("default", IPV6_OF_NEW),
			  IPV6_CONFIGURATION("lo", IPV6_OF_LOOPBACK))),
	PROC_DIR("unix", PROC_TEXT("max_dgram_qlen", "512")),
	PROC_END,
};

enum attribute {
	ADDRESS,
	FLAGS,
	INDEX,
	MTU,
	STATE,
	TYPE,
	CARRIER,
	RX_BYTES,
	RX_PACKETS,
	TX_BYTES,
	TX_PACKETS
};

static struct interface *ethernet_locked(const struct net_ns *ns, long number)
{
	char name[IFNAMSIZ + 8];
	snprintf(name, sizeof name, "eth%d", (int)number);
	return interface_by_name(ns, name);
}

static long next_ethernet(const struct proc_view *directory, long from)
{
	enum { LISTED_MAX = 32 };
	struct net_ns *ns = directory->reader->ns->net;
	GUARD(&net_mutex);
	for (; from < LISTED_MAX; from++)
		if (ethernet_locked(ns, from))
			return from;
	return -1;
}

static long show_attribute(const struct interface *interface, enum attribute attribute,
			   struct text *out)
{
	if (!interface)
		return -ENODEV;
	const uint8_t *mac = interface->mac;
	const uint64_t numbers[] = { [INDEX] = (uint64_t)interface->index,
				     [MTU] = interface->mtu,
				     [TYPE] = interface->type,
				     [CARRIER] = interface->flags & IFF_UP,
				     [RX_BYTES] = interface->received.bytes,
				     [RX_PACKETS] = interface->received.packets,
				     [TX_BYTES] = interface->sent.bytes,
				     [TX_PACKETS] = interface->sent.packets };
	if (attribute == ADDRESS)
		text_printf(out, "%02x:%02x:%02x:%02x:%02x:%02x\n", mac[0], mac[1], mac[2], mac[3],
			    mac[4], mac[5]);
	else if (attribute == FLAGS)
		text_printf(out, "%#x\n", interface->flags & ~(unsigned)IFF_RUNNING);
	else if (attribute == STATE)
		text_printf(out, !(interface->flags & IFF_UP)	   ? "down\n"
				 : interface->flags & IFF_LOOPBACK ? "unknown\n"
								   : "up\n");
	else
		text_printf(out, "%lu\n", numbers[attribute]);
	return 0;
}

static long show_of_loopback(const struct proc_view *view, struct text *out)
{
	struct net_ns *ns = view->reader->ns->net;
	GUARD(&net_mutex);
	return show_attribute(ns->loopback, view->entry->argument, out);
}

static long show_of_ethernet(const struct proc_view *view, struct text *out)
{
	struct net_ns *ns = view->reader->ns->net;
	GUARD(&net_mutex);
	return show_attribute(ethernet_locked(ns, view->number), view->entry->argument, out);
}

#define ATTRIBUTE(name, show, which) PROC_FILE(name, 0444, show, .argument = (which))
#define INTERFACE(name, show)                                                                    \
	PROC_DIR(name, ATTRIBUTE("address", show, ADDRESS), ATTRIBUTE("carrier", show, CARRIER), \
		 ATTRIBUTE("flags", show, FLAGS), ATTRIBUTE("ifindex", show, INDEX),             \
		 ATTRIBUTE("mtu", show, MTU), ATTRIBUTE("operstate", show, STATE),               \
		 PROC_DIR("statistics", ATTRIBUTE("rx_bytes", show, RX_BYTES),                   \
			  ATTRIBUTE("rx_packets", show, RX_PACKETS),                             \
			  ATTRIBUTE("tx_bytes", show, TX_BYTES),                                 \
			  ATTRIBUTE("tx_packets", show, TX_PACKETS)),                            \
		 ATTRIBUTE("type", show, TYPE))

static const struct proc_entry ethernet_directory = INTERFACE("eth", show_of_ethernet);
const struct proc_series proc_ethernets = { &ethernet_directory, next_ethernet };
const struct proc_entry proc_loopback[] = { INTERFACE("lo", show_of_loopback), PROC_END };
