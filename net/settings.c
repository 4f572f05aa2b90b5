#include "net/settings.h"

#include <limits.h>
#include <stdlib.h>

#include "net/socket.h"
#include "net/stack.h"

#define AT(field) offsetof(struct net_settings, field)
static const struct setting {
	const char *name;
	size_t offset, count;
	int min, max;
} settings[] = {
	{ "ip_default_ttl", AT(default_ttl), 1, 1, UINT8_MAX },
	{ "ip_local_port_range", AT(port_range), 2, 1, UINT16_MAX },
	{ "ip_unprivileged_port_start", AT(unprivileged_port_start), 1, 0, UINT16_MAX },
	{ "ping_group_range", AT(ping_groups), 2, 0, INT_MAX },
	{ "somaxconn", AT(backlog_max), 1, 0, SOCKET_BACKLOG_MAX },
	{ "tcp_fin_timeout", AT(fin_timeout), 1, 1, INT_MAX },
	{ "tcp_keepalive_intvl", AT(keepalive_interval), 1, 1, INT_MAX },
	{ "tcp_keepalive_probes", AT(keepalive_probes), 1, 1, UINT8_MAX },
	{ "tcp_keepalive_time", AT(keepalive_time), 1, 1, INT_MAX },
};

static const struct setting *find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		if (!strcmp(settings[i].name, name))
			return &settings[i];
	return NULL;
}

static int *values_of(struct net_ns *ns, const struct setting *setting)
{
	return (int *)((char *)&ns->settings + setting->offset);
}

void net_setting_show(struct net_ns *ns, const char *name, struct text *out)
{
	const struct setting *setting = find(name);
	GUARD(&ns->lock);
	for (size_t i = 0; setting && i < setting->count; i++)
		text_printf(out, "%d%c", values_of(ns, setting)[i],
			    i + 1 < setting->count ? '\t' : '\n');
}

long net_setting_store(struct net_ns *ns, const char *name, const char *text)
{
	const struct setting *setting = find(name);
	if (!setting)
		return -ENOENT;
	int values[2];
	for (size_t i = 0; i < setting->count; i++) {
		char *end;
		long value = strtol(text, &end, 10);
		if (end == text || value < setting->min || value > setting->max)
			return -EINVAL;
		values[i] = (int)value;
		text = end;
	}
	if (setting->offset == AT(port_range) && values[0] > values[1])
		return -EINVAL;
	GUARD(&ns->lock);
	memcpy(values_of(ns, setting), values, setting->count * sizeof values[0]);
	return 0;
}
