// The parts of /proc, each in its own file.
#pragma once

#include "sentry/proc/entry.h"

// What both /proc/PID and /proc/PID/task/TID hold, and the series of /proc/PID.
extern const struct proc_series proc_processes;
// /proc/sys.
extern const struct proc_entry proc_sysctls[];

// The task's address space, or NULL once it has exited or is out of the reader's reach.
struct mm *proc_mm_of(const struct proc_view *view);
// A CPU mask as "0-3,8", and as "00000000,0000010f".
void proc_show_cpu_mask(struct text *out, const uint64_t *mask);

typedef long proc_show(const struct proc_view *view, struct text *out);

// net.c: /proc/PID/net and /proc/sys/net.
extern const struct proc_entry proc_net_tables[], proc_net_sysctls[];

// interfaces.c: /sys/devices/virtual/net, /sys/class/net, and any series of the reader's
// interfaces.
extern const struct proc_series proc_interfaces, proc_interface_links;
long proc_next_interface(const struct proc_view *directory, long from);
void proc_name_interface(const struct proc_view *directory, long index, char *out);
long proc_find_interface(const struct proc_view *directory, const char *name);
#define PROC_INTERFACES(member)                                           \
	{                                                                 \
		member, proc_next_interface, .name = proc_name_interface, \
					     .find = proc_find_interface  \
	}

// config.c
proc_show proc_show_config;

// status.c
proc_show proc_show_stat, proc_show_statm, proc_show_status, proc_show_limits, proc_show_io,
	proc_show_schedstat, proc_show_smaps_rollup;

// memory.c
proc_show proc_show_maps, proc_show_smaps, proc_show_cmdline, proc_show_environ, proc_show_auxv;
MUST_USE long proc_query_maps(const struct proc_view *view, unsigned request, gaddr argument);
MUST_USE long proc_open_mem(const struct proc_view *view, struct file *file);

struct net_ns;
// `name` is such as "net.ipv4.conf.eth0.rp_filter". -ENOENT if it is not of that kind.
MUST_USE long proc_net_conf_set(struct net_ns *ns, const char *name, const char *text);
// -ENOENT unless the entry is one of proc_net_sysctls that can be written.
MUST_USE long proc_net_sysctl_set(struct net_ns *ns, const struct proc_entry *entry,
				  const char *text);
