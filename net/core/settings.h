// The settings of a namespace that can be changed, by the last part of their name in /proc/sys/net.
#pragma once

#include "base/text.h"
#include "net/core/stack.h"

// NULL beyond the last.
const char *net_setting_name(size_t index);
void net_setting_show(struct net_ns *ns, const char *name, struct text *out);
// -ENOENT if there is no such setting, and -EINVAL for a value that it cannot have.
MUST_USE long net_setting_store(struct net_ns *ns, const char *name, const char *text);
// For one of the IPV6_SCOPES.
MUST_USE long net_disable_ipv6(struct net_ns *ns, int scope, bool disabled);
