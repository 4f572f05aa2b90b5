// The machine as the guest sees it: facts about the host, gathered before the walls go up.
#pragma once

#include <sys/resource.h>

#include "base/compiler.h"

enum { MACHINE_CPUS_MAX = 1024, MACHINE_CPU_WORDS = MACHINE_CPUS_MAX / 64 };
enum { MACHINE_CPUINFO_MAX = 4096 };

// A cgroup's. Each is 0 where there is none.
struct limits {
	int64_t memory, tasks, cpu_quota_us, cpu_period_us;
};

struct machine {
	int cpus;	     // those that we may run on, which the guest numbers from 0
	uint64_t memory;     // the host's, in bytes
	char huge_pages[64]; // the host's mode for transparent ones, as its /sys shows it; may be
			     // empty
	int max_map_count, overcommit_memory;
	bool has_vsyscall_page;
	char cpuinfo[MACHINE_CPUINFO_MAX]; // the host's description of its first processor
};

// Only machine_probe changes it.
extern struct machine machine;

// Fills `machine` from the host's /proc and /sys, leaving out what they do not tell.
void machine_probe(void);

// The lowest of the caller's cgroup and its ancestors. Call machine_probe first.
struct limits limits_of_own_cgroup(void);
// The caller's resource limits, for a guest to start with.
void rlimits_inherit(struct rlimit *limits);
// Takes each limit of `to` that is the lower.
void limits_lower(struct limits *limits, struct limits to);

struct text;
// Adds a line such as "0-3,8".
void machine_show_cpus(struct text *out, const uint64_t *mask);

// The lower of the host's memory and the limit.
uint64_t machine_memory_within(struct limits limits);
// How many CPUs the quota lets the sandbox keep busy.
int machine_cpus_within(struct limits limits);
