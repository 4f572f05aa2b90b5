// /proc/net/snmp. It has all of Linux's columns, since some readers go by position.
#pragma once

#include "base/text.h"
#include "net/core/stack.h"

void snmp_show_locked(const struct net_ns *ns, size_t established, struct text *out);
void snmp_show_ipv6_locked(const struct net_ns *ns, struct text *out);
void snmp_show_netstat_locked(const struct net_ns *ns, struct text *out);
