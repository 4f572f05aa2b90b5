#include "net/core/settings.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>

#include "net/core/route.h"
#include "net/core/socket.h"

#define AT(field) offsetof(struct net_settings, field)
#define TIMEOUT(id, name, seconds) { "nf_conntrack_" name, AT(conntrack_lives[id]), 1, 0, INT_MAX },
static const struct setting {
	const char *name;
	size_t offset, count;
	int min, max;
} settings[] = { { "bridge-nf-call-arptables", AT(bridge_filters_arp), 1, 0, 1 },
		 { "bridge-nf-call-ip6tables", AT(bridge_filters_ipv6), 1, 0, 1 },
		 { "bridge-nf-call-iptables", AT(bridge_filters_ipv4), 1, 0, 1 },
		 { "icmp_echo_ignore_all", AT(ignores_echoes), 1, 0, 1 },
		 { "icmp_echo_ignore_broadcasts", AT(ignores_broadcast_echoes), 1, 0, 1 },
		 { "ip_default_ttl", AT(default_ttl), 1, 1, UINT8_MAX },
		 { "ip_forward", AT(conf_of_all[CONF4_forwarding]), 1, 0, 1 },
		 { "ip_local_port_range", AT(port_range), 2, 1, UINT16_MAX },
		 { "ip_nonlocal_bind", AT(nonlocal_bind), 1, 0, 1 },
		 { "ip_unprivileged_port_start", AT(unprivileged_port_start), 1, 0, UINT16_MAX },
		 { "ping_group_range", AT(ping_groups), 2, 0, INT_MAX },
		 { "somaxconn", AT(backlog_max), 1, 0, SOCKET_BACKLOG_MAX },
		 { "tcp_fin_timeout", AT(fin_timeout), 1, 1, INT_MAX },
		 { "tcp_keepalive_intvl", AT(keepalive_interval), 1, 1, INT_MAX },
		 { "tcp_keepalive_probes", AT(keepalive_probes), 1, 1, UINT8_MAX },
		 { "tcp_keepalive_time", AT(keepalive_time), 1, 1, INT_MAX },
		 { "tcp_max_syn_backlog", AT(syn_backlog_max), 1, 0, INT_MAX },
		 { "tcp_retries2", AT(retries), 1, 0, UINT8_MAX },
		 { "tcp_rmem", AT(receive_buffers), BUFFER_SIZES, 1, INT_MAX },
		 { "tcp_slow_start_after_idle", AT(slow_start_after_idle), 1, 0, UINT8_MAX },
		 { "tcp_syn_retries", AT(syn_retries), 1, 1, INT8_MAX },
		 { "tcp_syncookies", AT(syn_cookies), 1, 0, UINT8_MAX },
		 { "tcp_tw_reuse", AT(time_wait_reuse), 1, 0, REUSE_ON_LOOPBACK },
		 { "tcp_wmem", AT(send_buffers), BUFFER_SIZES, 1, INT_MAX },
		 CONNTRACK_TIMEOUTS(TIMEOUT) };

#define RESERVED_PORTS "ip_local_reserved_ports"
#define BLANKS " \t\n"
enum { PORTS = UINT16_MAX + 1 };

static const struct setting *find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		if (!strcmp(settings[i].name, name))
			return &settings[i];
	return NULL;
}

const char *net_setting_name(size_t index)
{
	if (index == ARRAY_SIZE(settings))
		return RESERVED_PORTS;
	return index < ARRAY_SIZE(settings) ? settings[index].name : NULL;
}

static int *values_of(struct net_ns *ns, const struct setting *setting)
{
	return (int *)((char *)&ns->settings + setting->offset);
}

static void show_reserved_ports(const struct net_settings *from, struct text *out)
{
	const char *separator = "";
	for (unsigned first = 0, end; from->reserved_ports && first < PORTS; first = end + 1) {
		for (end = first; end < PORTS && port_is_reserved(from, (uint16_t)end);)
			end++;
		if (end == first)
			continue;
		text_printf(out, end - first > 1 ? "%s%u-%u" : "%s%u", separator, first, end - 1);
		separator = ",";
	}
	text_printf(out, "\n");
}

static long take_port(const char **text)
{
	char *end;
	long port = strtol(*text, &end, 10);
	bool is_valid = isdigit((unsigned char)**text) && port < PORTS;
	*text = end;
	return is_valid ? port : -EINVAL;
}

static long store_reserved_ports(struct net_ns *ns, const char *text)
{
	SCRATCH uint8_t *bits = NEW_ARRAY(ns->account, uint8_t, PORTS / 8);
	if (!bits)
		return -ENOMEM;
	while (*(text += strspn(text, "\n"))) {
		long first = TRY(take_port(&text)), last = first;
		if (*text == '-') {
			text++;
			last = TRY(take_port(&text));
		}
		if (last < first || (*text && !strchr(",\n", *text++)))
			return -EINVAL;
		for (long port = first; port <= last; port++)
			bits[port / 8] |= 1 << port % 8;
	}
	GUARD(&net_mutex);
	SWAP(bits, ns->settings.reserved_ports);
	return 0;
}

void net_setting_show(struct net_ns *ns, const char *name, struct text *out)
{
	const struct setting *setting = find(name);
	GUARD(&net_mutex);
	if (strcmp(name, RESERVED_PORTS) == 0)
		show_reserved_ports(&ns->settings, out);
	for (size_t i = 0; setting && i < setting->count; i++)
		text_printf(out, "%d%c", values_of(ns, setting)[i],
			    i + 1 < setting->count ? '\t' : '\n');
}

long net_setting_store(struct net_ns *ns, const char *name, const char *text)
{
	if (strcmp(name, RESERVED_PORTS) == 0)
		return store_reserved_ports(ns, text);
	const struct setting *setting = find(name);
	if (!setting)
		return -ENOENT;
	int values[BUFFER_SIZES];
	NET_GUARD(ns);
	memcpy(values, values_of(ns, setting), setting->count * sizeof values[0]);
	// Those that are left out stay as they are.
	for (size_t i = 0; i < setting->count && (!i || text[strspn(text, BLANKS)]); i++) {
		char *end;
		long value = strtol(text, &end, 10);
		if (end == text || value < setting->min || value > setting->max)
			return -EINVAL;
		values[i] = (int)value;
		text = end;
	}
	if (setting->offset == AT(port_range) && values[0] > values[1])
		return -EINVAL;
	if (setting->offset == AT(conf_of_all[CONF4_forwarding]))
		return net_conf_set(ns, CONF_OF_ALL, CONF4_forwarding, values[0]);
	memcpy(values_of(ns, setting), values, setting->count * sizeof values[0]);
	return 0;
}

#define CONF_ROW(version, name, first, most) { "ipv" #version "." #name, first, most },
const struct conf_row conf_rows[CONFS] = { IPV4_CONFS(CONF_ROW) IPV6_CONFS(CONF_ROW) };

long net_conf_find(const char *name)
{
	for (long conf = 0; conf < CONFS; conf++)
		if (!strcmp(conf_rows[conf].name, name))
			return conf;
	return -ENOENT;
}

int *net_conf_of(struct net_ns *ns, int index)
{
	if (index == CONF_OF_ALL || index == CONF_OF_NEW)
		return index == CONF_OF_ALL ? ns->settings.conf_of_all : ns->settings.conf_of_new;
	struct interface *interface = interface_by_index(ns, index);
	return interface ? interface->conf : NULL;
}

static long set_own(struct interface *interface, enum conf conf, int value)
{
	if (interface->conf[conf] == value)
		return 0;
	interface->conf[conf] = value;
	if (conf == CONF6_disable_ipv6 && value)
		addresses_remove(interface, AF_INET6);
	return conf == CONF6_disable_ipv6 || conf == CONF6_addr_gen_mode
		       ? addresses_start(interface)
		       : 0;
}

long net_conf_set(struct net_ns *ns, int index, enum conf conf, long value)
{
	int *values = net_conf_of(ns, index);
	if (!values)
		return -ENOENT;
	if (value < 0 || value > conf_rows[conf].most)
		return -EINVAL;
	if (index > 0)
		return set_own(interface_by_index(ns, index), conf, (int)value);
	bool spreads = index == CONF_OF_ALL &&
		       (conf == CONF4_forwarding
				? values[conf] != value
				: conf == CONF6_forwarding || conf == CONF6_disable_ipv6 ||
					  conf == CONF6_addr_gen_mode);
	values[conf] = (int)value;
	if (!spreads)
		return 0;
	ns->settings.conf_of_new[conf] = (int)value;
	LIST_FOR_EACH(interface, &ns->interfaces, struct interface, node)
		TRY(set_own(interface, conf, (int)value));
	return 0;
}
