// The machine as the guest sees it: facts about the host, gathered before the walls go up.
#pragma once

#include "base/compiler.h"

enum { MACHINE_CPUS_MAX = 1024, MACHINE_CPUINFO_MAX = 4096 };

// A cgroup's. Each is 0 where there is none.
struct limits {
	int64_t memory, tasks, cpu_quota_us, cpu_period_us;
};

struct machine {
	int cpus;	      // those that we may run on, which the guest numbers from 0
	uint64_t memory;      // the host's, in bytes
	struct limits limits; // of the caller's cgroup, which its new container starts with
	char huge_pages[64];  // the host's mode for transparent ones, as its /sys shows it; may be
			     // empty
	char cpuinfo[MACHINE_CPUINFO_MAX]; // the host's description of its first processor
};

// Fixed once the first task starts. Until then the runtime may set the limits.
extern struct machine machine;

// Fills `machine` from the host's /proc and /sys, leaving out what they do not tell. The limits
// are those of the caller's own cgroup.
void machine_probe(void);
// Takes each of these that is below what `machine` has.
void machine_lower_limits(struct limits limits);

// The lower of the host's memory and the limit.
uint64_t machine_memory_within(struct limits limits);
// How many CPUs the quota lets the sandbox keep busy.
int machine_busy_cpus(void);
