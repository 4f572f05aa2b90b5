// How much memory a sandbox holds, as the host's /proc or its cgroup tells it.
#pragma once

#include "runtime/cgroup/cgroup.h"

struct process_size {
	pid_t stub;
	int64_t bytes; // with all the pages that it shares
};

struct memory_sample {
	int64_t held;	   // what the host cannot drop, and so what a limit judges
	bool is_exact;	   // else `held` may be too high
	int64_t cache;	   // the pages of files, which the host's high-water marks include
	int64_t in_memfds; // the part of `held` that may outlive every process; 0 in a cgroup
	// The guest's processes, largest first, until the next sample. None in a cgroup.
	const struct process_size *processes;
	size_t process_count;
};

// NULL if memory_sample_processes can work on this host, else why not.
const char *memory_sample_obstacle(void);
// Adds up the Sentry and its stubs: anonymous and shared memory, swap and page tables. Counting
// shared pages once is slow, so that is done only if the sum may be above `exact_above`.
struct memory_sample memory_sample_processes(pid_t sentry, int64_t exact_above);
struct memory_sample memory_sample_cgroup(const struct cgroup *cgroup);
// The most that the cgroup ever held, with its cache. 0 if the host does not tell.
int64_t memory_high_water(const struct cgroup *cgroup);
