#include "sentry/machine.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/abi.h"
#include "base/host.h"
#include "base/text.h"
#include "platform/arch.h"

#define HUGE_PAGES "/sys/kernel/mm/transparent_hugepage"
#define CGROUP_ROOT "/sys/fs/cgroup"

enum { DEFAULT_CPU_PERIOD_US = 100000 };

struct machine machine = { .cpus = 1, .max_map_count = 65530 };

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

// 0 for "max", and for a file that is not there.
static int64_t read_number(const char *directory, const char *name)
{
	char text[32];
	read_start(directory, name, text, sizeof text);
	return strtoll(text, NULL, 10);
}

static void lower_limit(int64_t value, int64_t *limit)
{
	if (value > 0 && (!*limit || value < *limit))
		*limit = value;
}

static void lower_cpu_quota(struct limits *limits, int64_t quota, int64_t period)
{
	if (quota <= 0 || period <= 0)
		return;
	if (!limits->cpu_quota_us ||
	    (double)quota / (double)period <
		    (double)limits->cpu_quota_us / (double)limits->cpu_period_us) {
		limits->cpu_quota_us = quota;
		limits->cpu_period_us = period;
	}
}

// `controllers` is empty for cgroup version 2.
static void probe_cgroup(const char *cgroup, const char *controllers, struct limits *limits)
{
	if (!*controllers) {
		char text[64], *rest;
		read_start(cgroup, "cpu.max", text, sizeof text);
		int64_t quota = strtoll(text, &rest, 10);
		lower_cpu_quota(limits, quota, strtoll(rest, NULL, 10));
		lower_limit(read_number(cgroup, "memory.max"), &limits->memory);
	}
	if (!*controllers || strcmp(controllers, "pids") == 0)
		lower_limit(read_number(cgroup, "pids.max"), &limits->tasks);
	if (strcmp(controllers, "memory") == 0)
		lower_limit(read_number(cgroup, "memory.limit_in_bytes"), &limits->memory);
	if (strcmp(controllers, "cpu") == 0 || strcmp(controllers, "cpu,cpuacct") == 0)
		lower_cpu_quota(limits, read_number(cgroup, "cpu.cfs_quota_us"),
				read_number(cgroup, "cpu.cfs_period_us"));
}

// Each line is NUMBER:CONTROLLERS:PATH. An ancestor's limits hold too.
struct limits limits_of_own_cgroup(void)
{
	struct limits limits = { .cpu_period_us = DEFAULT_CPU_PERIOD_US };
	char membership[PATH_MAX], cgroup[PATH_MAX + sizeof CGROUP_ROOT];
	read_start("/proc/self", "cgroup", membership, sizeof membership);
	for (char *rest = membership, *line; (line = strsep(&rest, "\n"));) {
		strsep(&line, ":");
		const char *controllers = strsep(&line, ":");
		if (!line || *line != '/')
			continue;
		size_t top =
			(size_t)snprintf(cgroup, sizeof cgroup, CGROUP_ROOT "/%s", controllers);
		snprintf(cgroup + top, sizeof cgroup - top, "%s", line[1] ? line : "");
		for (; strlen(cgroup) >= top; *strrchr(cgroup, '/') = 0)
			probe_cgroup(cgroup, controllers, &limits);
	}
	if ((uint64_t)limits.memory >= machine.memory)
		limits.memory = 0;
	return limits;
}

static void hide_cpu_flag(const char *flag)
{
	char *at = strstr(machine.cpuinfo, flag);
	if (at)
		memmove(at, at + strlen(flag), strlen(at) - strlen(flag) + 1);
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
	hide_cpu_flag(ARCH_HIDDEN_CPU_FLAG);

	read_start(HUGE_PAGES, "enabled", machine.huge_pages, sizeof machine.huge_pages);
	machine.max_map_count =
		(int)read_number("/proc/sys/vm", "max_map_count") ?: machine.max_map_count;
	machine.overcommit_memory = (int)read_number("/proc/sys/vm", "overcommit_memory");
	char maps[ABI_PAGE]; // ours are few
	read_start("/proc/self", "maps", maps, sizeof maps);
	machine.has_vsyscall_page = strstr(maps, "[vsyscall]");
}

// A host that hands cores to a program, or keeps them in one place, has callers whose limit is high
// and who expect no file.
void rlimits_inherit(struct rlimit *limits)
{
	for (int resource = 0; resource < RLIM_NLIMITS; resource++)
		getrlimit(resource, &limits[resource]);
	char pattern[2] = "";
	if (limits[RLIMIT_CORE].rlim_cur)
		read_start("/proc/sys/kernel", "core_pattern", pattern, sizeof pattern);
	if (strchr("|@/\n", *pattern))
		limits[RLIMIT_CORE].rlim_cur = 0;
}

void limits_lower(struct limits *limits, struct limits to)
{
	lower_limit(to.memory, &limits->memory);
	lower_limit(to.tasks, &limits->tasks);
	lower_cpu_quota(limits, to.cpu_quota_us, to.cpu_period_us);
}

uint64_t machine_memory_within(struct limits limits)
{
	return limits.memory ? MIN(machine.memory, (uint64_t)limits.memory) : machine.memory;
}

int machine_cpus_within(struct limits limits)
{
	if (!limits.cpu_quota_us)
		return machine.cpus;
	return (int)MIN(machine.cpus, MAX(limits.cpu_quota_us / limits.cpu_period_us, 1));
}

static bool has_cpu(const uint64_t *mask, int cpu)
{
	return cpu < machine.cpus && (mask[cpu / 64] >> (cpu % 64) & 1);
}

void machine_show_cpus(struct text *out, const uint64_t *mask)
{
	const char *separator = "";
	for (int cpu = 0; cpu < machine.cpus; cpu++) {
		if (!has_cpu(mask, cpu))
			continue;
		int first = cpu;
		while (has_cpu(mask, cpu + 1))
			cpu++;
		text_printf(out, "%s%d", separator, first);
		if (cpu > first)
			text_printf(out, "-%d", cpu);
		separator = ",";
	}
	text_printf(out, "\n");
}
