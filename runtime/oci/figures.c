#include "runtime/oci/figures.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

enum { TICK = SECOND / 100 };

// clang-format off
const struct figure figures[] = {
	{ "cpu.usage.total", "cpu_seconds_total", CONTROLLER_CPUACCT,
	  { { "cpuacct.usage" }, { "cpu.stat", "usage_usec", MICROSECOND } } },
	{ "cpu.usage.user", "cpu_user_seconds_total", CONTROLLER_CPUACCT,
	  { { "cpuacct.stat", "user", TICK }, { "cpu.stat", "user_usec", MICROSECOND } } },
	{ "cpu.usage.kernel", "cpu_system_seconds_total", CONTROLLER_CPUACCT,
	  { { "cpuacct.stat", "system", TICK }, { "cpu.stat", "system_usec", MICROSECOND } } },
	{ "cpu.throttling.periods", "cpu_periods_total", CONTROLLER_CPU,
	  { { "cpu.stat", "nr_periods" }, { "cpu.stat", "nr_periods" } } },
	{ "cpu.throttling.throttledPeriods", "cpu_throttled_periods_total", CONTROLLER_CPU,
	  { { "cpu.stat", "nr_throttled" }, { "cpu.stat", "nr_throttled" } } },
	{ "cpu.throttling.throttledTime", "cpu_throttled_seconds_total", CONTROLLER_CPU,
	  { { "cpu.stat", "throttled_time" }, { "cpu.stat", "throttled_usec", MICROSECOND } } },
	{ "memory.usage.usage", "memory_bytes", CONTROLLER_MEMORY,
	  { { "memory.usage_in_bytes" }, { "memory.current" } } },
	{ "memory.usage.max", "memory_peak_bytes", CONTROLLER_MEMORY,
	  { { "memory.max_usage_in_bytes" }, { "memory.peak" } } },
	{ "memory.usage.limit", "memory_limit_bytes", CONTROLLER_MEMORY,
	  { { "memory.limit_in_bytes" }, { "memory.max" } } },
	{ "memory.usage.failcnt", "memory_limit_hits_total", CONTROLLER_MEMORY,
	  { { "memory.failcnt" }, { "memory.events", "max" } } },
	{ "memory.cache", "memory_cache_bytes", CONTROLLER_MEMORY,
	  { { "memory.stat", "total_cache" }, { "memory.stat", "file" } } },
	{ "pids.current", "host_tasks", CONTROLLER_PIDS,
	  { { "pids.current" }, { "pids.current" } } },
	{ "pids.limit", "host_tasks_limit", CONTROLLER_PIDS,
	  { { "pids.max" }, { "pids.max" } } },
	{ 0 },
};

const struct figure oom_kills = {
	"", "oom_kills_total", CONTROLLER_MEMORY,
	{ { "memory.oom_control", "oom_kill" }, { "memory.events", "oom_kill" } },
};
// clang-format on

int64_t figure_measure(const struct cgroup *cgroup, const struct figure *figure)
{
	const struct figure_source *source = &figure->by_version[cgroup->unified];
	char text[CGROUP_VALUE_MAX];
	cgroup_read(cgroup, figure->controller, source->file, text);
	for (char *rest = text, *line, *end; (line = strsep(&rest, "\n"));) {
		if (source->key && (strcmp(strsep(&line, " "), source->key) != 0 || !line))
			continue;
		int64_t value = strtoll(line, &end, 10);
		return end == line ? -1 : value * (source->unit ?: 1);
	}
	return -1;
}
