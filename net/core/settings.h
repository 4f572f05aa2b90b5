// The settings of a namespace that can be changed, by the last part of their name in /proc/sys/net.
#pragma once

#include "base/text.h"
#include "net/core/stack.h"

// NULL beyond the last.
const char *net_setting_name(size_t index);
void net_setting_show(struct net_ns *ns, const char *name, struct text *out);
// -ENOENT if there is no such setting, and -EINVAL for a value that it cannot have.
MUST_USE long net_setting_store(struct net_ns *ns, const char *name, const char *text);

extern const struct conf_row {
	const char *name; // such as "ipv4.forwarding"
	int first, most;
} conf_rows[CONFS];
// Gives the enum conf with that name, or -ENOENT.
MUST_USE long net_conf_find(const char *name);
// For these the namespace is locked, and `index` is an interface's, CONF_OF_ALL or CONF_OF_NEW.
// NULL if there is no such interface.
int *net_conf_of(struct net_ns *ns, int index);
MUST_USE long net_conf_set(struct net_ns *ns, int index, enum conf conf, long value);
