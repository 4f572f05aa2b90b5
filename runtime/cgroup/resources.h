// The limits of a cgroup, as `picket do` and the OCI commands both give them.
#pragma once

#include <json-c/json.h>

#include "runtime/cgroup/cgroup.h"
#include "sentry/machine.h"

enum { IO_WEIGHT_MIN = 10, IO_WEIGHT_MAX = 1000 };

// Bytes or requests a second on one block device. A rate of 0 lifts it.
struct throttle {
	enum { READ_BYTES, WRITE_BYTES, READS, WRITES, THROTTLE_KINDS } kind;
	int64_t major, minor, rate;
};

// 0 or NULL leaves a limit as it is, and -1 lifts it.
struct resources {
	int64_t memory, memory_and_swap, memory_reserved;
	int64_t cpu_shares, cpu_quota, cpu_period;
	int64_t tasks, io_weight;
	struct throttle *throttles;
	size_t throttle_count;
	const char *swappiness; // version 1 only; NULL if not given
	const char *cpus, *memory_nodes;
	json_object *unified; // names of version 2 files, and their values
};

// Logs the cause of a failure.
MUST_USE long resources_apply(const struct resources *resources, const struct cgroup *cgroup);
// Version 2's counterpart of cpu_shares.
int64_t resources_cpu_weight(const struct resources *resources);
// The cpu_shares that give the host's file that value, or the nearest that it takes.
int64_t resources_shares_of(int64_t weight, bool unified);
// The limits that a guest is to see: these, and those of the caller's cgroup where these set none.
struct limits resources_for_guest(const struct resources *resources);
