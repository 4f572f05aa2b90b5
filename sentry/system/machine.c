#include "sentry/system/machine.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/host.h"
#include "sentry/task/task.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

enum { DEFAULT_CPU_PERIOD_US = 100000 };

struct machine machine = { .cpus = 1, .cpu_period_us = DEFAULT_CPU_PERIOD_US };

// Leaves an empty string if the file cannot be read.
static void read_start(const char *directory, const char *name, char *out, size_t size)
{
	char path[PATH_MAX];
	out[0] = 0;
	if (snprintf(path, sizeof path, "%s/%s", directory, name) >= (int)sizeof path)
		return;
	OWNED_FD fd = { open(path, O_RDONLY | O_CLOEXEC) };
	ssize_t len = fd.raw < 0 ? 0 : read(fd.raw, out, size - 1);
	out[MAX(len, 0)] = 0;
}

static void lower_limit(const char *cgroup, const char *name, uint64_t *limit)
{
	char text[32];
	read_start(cgroup, name, text, sizeof text);
	uint64_t value = strtoull(text, NULL, 10); // "max" gives 0
	if (value && (!*limit || value < *limit))
		*limit = value;
}

static void lower_cpu_quota(const char *cgroup)
{
	char text[64], *rest;
	read_start(cgroup, "cpu.max", text, sizeof text);
	int64_t quota = strtoll(text, &rest, 10), period = strtoll(rest, NULL, 10);
	if (quota <= 0 || period <= 0)
		return;
	if (!machine.cpu_quota_us ||
	    (double)quota / (double)period <
		    (double)machine.cpu_quota_us / (double)machine.cpu_period_us) {
		machine.cpu_quota_us = quota;
		machine.cpu_period_us = period;
	}
}

static void probe_cgroup(void)
{
	char membership[PATH_MAX], cgroup[PATH_MAX + sizeof CGROUP_ROOT];
	read_start("/proc/self", "cgroup", membership, sizeof membership);
	if (strncmp(membership, "0::/", 4) != 0)
		return;
	membership[strcspn(membership, "\n")] = 0;
	snprintf(cgroup, sizeof cgroup, CGROUP_ROOT "%s", membership[4] ? membership + 3 : "");
	for (; strlen(cgroup) >= strlen(CGROUP_ROOT); *strrchr(cgroup, '/') = 0) {
		lower_limit(cgroup, "memory.max", &machine.memory_limit);
		lower_limit(cgroup, "pids.max", &machine.task_limit);
		lower_cpu_quota(cgroup);
	}
}

void machine_probe(void)
{
	cpu_set_t allowed;
	bool fits = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
	machine.cpus = fits ? CPU_COUNT(&allowed) : MACHINE_CPUS_MAX;

	struct sysinfo host;
	if (sysinfo(&host) == 0)
		machine.memory = (uint64_t)host.totalram * host.mem_unit;

	read_start("/proc", "cpuinfo", machine.cpuinfo, sizeof machine.cpuinfo);
	char *end = strstr(machine.cpuinfo, "\n\n");
	if (end)
		end[1] = 0;
	probe_cgroup();
}

uint64_t machine_memory(void)
{
	return machine.memory_limit ? MIN(machine.memory, machine.memory_limit) : machine.memory;
}

int machine_busy_cpus(void)
{
	if (!machine.cpu_quota_us)
		return machine.cpus;
	return (int)MIN(machine.cpus, MAX(machine.cpu_quota_us / machine.cpu_period_us, 1));
}

void scheduling_init(struct scheduling *scheduling)
{
	*scheduling = (struct scheduling){ .policy = SCHED_OTHER };
	for (int cpu = 0; cpu < machine.cpus; cpu++)
		scheduling->affinity[cpu / 64] |= UINT64_C(1) << (cpu % 64);
}
