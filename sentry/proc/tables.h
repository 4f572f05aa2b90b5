// The parts of /proc, each in its own file.
#pragma once

#include "sentry/proc/entry.h"

// What both /proc/PID and /proc/PID/task/TID hold, and the series of /proc/PID.
extern const struct proc_series proc_processes;
MUST_USE long procfs_of_options(struct account *account, struct pid_ns *ns,
				struct proc_options options, struct inode **root);
// /proc/sys.
extern const struct proc_entry proc_sysctls[];

// The task's address space, or NULL once it has exited or is out of the reader's reach.
struct mm *proc_mm_of(const struct proc_view *view);
// A leader that has exited counts for as long as it is a zombie.
size_t proc_thread_count_locked(const struct process *process);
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
proc_show proc_show_stat, proc_show_statm, proc_show_status, proc_show_limits, proc_show_io;

// sched.c
proc_show proc_show_sched, proc_show_schedstat, proc_show_syscall, proc_show_wchan, proc_show_stack;

// meminfo.c. With the argument 1, each is about the NUMA node.
proc_show proc_show_meminfo, proc_show_vmstat, proc_show_numastat, proc_show_zoneinfo,
	proc_show_buddyinfo;

// maps.c
proc_show proc_show_maps, proc_show_smaps, proc_show_smaps_rollup, proc_show_numa_maps;
MUST_USE long proc_query_maps(const struct proc_view *view, unsigned request, gaddr argument);
extern const struct proc_series proc_mapped_files;

// memory.c
proc_show proc_show_cmdline, proc_show_environ, proc_show_auxv, proc_show_dump_filter;
MUST_USE long proc_store_dump_filter(const struct proc_view *view, const char *text);
MUST_USE long proc_clear_refs(const struct proc_view *view, const char *text);
MUST_USE long proc_read_pagemap(const struct proc_view *view, struct iobuf *buf, off_t pos);
MUST_USE long proc_open_mem(const struct proc_view *view, struct file *file);

struct net_ns;
// `name` is such as "net.ipv4.conf.eth0.rp_filter". -ENOENT if it is not of that kind.
MUST_USE long proc_net_conf_set(struct net_ns *ns, const char *name, const char *text);
// -ENOENT unless the entry is one of proc_net_sysctls that can be written.
MUST_USE long proc_net_sysctl_set(struct net_ns *ns, const struct proc_entry *entry,
				  const char *text);
