#include "runtime/cgroup/resources.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "runtime/support/lasting.h"

// Each guest thread is a stub and a Sentry thread. The rest is for picket's own threads.
enum { HOST_TASKS_EACH = 2, HOST_TASKS_BESIDES = 24 };
enum { SHARES_MIN = 2, SHARES_MAX = 262144, WEIGHT_MAX = 10000 };

static const char *limit_text(int64_t limit, const char *unlimited)
{
	return limit < 0 ? unlimited : lasting_printf("%ld", limit);
}

static long set_limit(const struct cgroup *cgroup, enum controller controller, const char *file,
		      int64_t limit)
{
	bool spells_max = cgroup->unified || controller == CONTROLLER_PIDS;
	return limit ? cgroup_write(cgroup, controller, file,
				    limit_text(limit, spells_max ? "max" : "-1"))
		     : 0;
}

static long apply_version_1(const struct resources *r, const struct cgroup *cgroup)
{
	// Memory may never be above memory and swap, so that is lifted while both change.
	const char *with_swap = "memory.memsw.limit_in_bytes";
	bool limits_swap =
		r->memory_and_swap && cgroup_has_file(cgroup, CONTROLLER_MEMORY, with_swap);
	TRY(set_limit(cgroup, CONTROLLER_MEMORY, with_swap, limits_swap ? -1 : 0));
	TRY(set_limit(cgroup, CONTROLLER_MEMORY, "memory.limit_in_bytes", r->memory));
	TRY(set_limit(cgroup, CONTROLLER_MEMORY, with_swap, limits_swap ? r->memory_and_swap : 0));
	TRY(set_limit(cgroup, CONTROLLER_MEMORY, "memory.soft_limit_in_bytes", r->memory_reserved));
	if (r->swappiness)
		TRY(cgroup_write(cgroup, CONTROLLER_MEMORY, "memory.swappiness", r->swappiness));
	TRY(set_limit(cgroup, CONTROLLER_CPU, "cpu.shares", r->cpu_shares));
	TRY(set_limit(cgroup, CONTROLLER_CPU, "cpu.cfs_period_us", r->cpu_period));
	return set_limit(cgroup, CONTROLLER_CPU, "cpu.cfs_quota_us", r->cpu_quota);
}

int64_t resources_cpu_weight(const struct resources *r)
{
	int64_t above = MIN(MAX(r->cpu_shares, SHARES_MIN), SHARES_MAX) - SHARES_MIN;
	return r->cpu_shares ? 1 + above * (WEIGHT_MAX - 1) / (SHARES_MAX - SHARES_MIN) : 0;
}

int64_t resources_shares_of(int64_t weight, bool unified)
{
	int64_t span = SHARES_MAX - SHARES_MIN, steps = WEIGHT_MAX - 1;
	return MIN(unified ? SHARES_MIN + ((weight - 1) * span + steps - 1) / steps : weight,
		   SHARES_MAX);
}

// Version 2 limits swap alone.
static long limit_swap(const struct resources *r, const struct cgroup *cgroup)
{
	char text[CGROUP_VALUE_MAX];
	cgroup_read(cgroup, CONTROLLER_MEMORY, "memory.max", text);
	int64_t memory = r->memory > 0 ? r->memory : strtoll(text, NULL, 10);
	if (r->memory_and_swap > 0 && (!memory || r->memory_and_swap < memory)) {
		log_error("memory.swap counts memory too, so it needs a memory.limit that is no "
			  "higher");
		return -EINVAL;
	}
	return cgroup_write(cgroup, CONTROLLER_MEMORY, "memory.swap.max",
			    limit_text(r->memory_and_swap - memory, "max"));
}

static long apply_version_2(const struct resources *r, const struct cgroup *cgroup)
{
	TRY(set_limit(cgroup, CONTROLLER_MEMORY, "memory.max", r->memory));
	TRY(set_limit(cgroup, CONTROLLER_MEMORY, "memory.low", r->memory_reserved));
	if (r->memory_and_swap && cgroup_has_file(cgroup, CONTROLLER_MEMORY, "memory.swap.max"))
		TRY(limit_swap(r, cgroup));
	TRY(set_limit(cgroup, CONTROLLER_CPU, "cpu.weight", resources_cpu_weight(r)));
	if (!r->cpu_period)
		return set_limit(cgroup, CONTROLLER_CPU, "cpu.max", r->cpu_quota);
	char old[CGROUP_VALUE_MAX];
	cgroup_read(cgroup, CONTROLLER_CPU, "cpu.max", old);
	old[strcspn(old, " ")] = '\0';
	const char *quota = r->cpu_quota ? limit_text(r->cpu_quota, "max") : old;
	return cgroup_write(cgroup, CONTROLLER_CPU, "cpu.max",
			    lasting_printf("%s %ld", quota, r->cpu_period));
}

static long apply_named_files(json_object *files, const struct cgroup *cgroup)
{
	json_object_object_foreach(files, file, value)
	{
		if (!cgroup->unified) {
			log_error("linux.resources.unified needs a host with cgroup version 2");
			return -ENOTSUP;
		}
		TRY(cgroup_write(cgroup, CONTROLLER_MEMORY, file, json_object_get_string(value)));
	}
	return 0;
}

long resources_apply(const struct resources *r, const struct cgroup *cgroup)
{
	TRY(cgroup->unified ? apply_version_2(r, cgroup) : apply_version_1(r, cgroup));
	TRY(set_limit(cgroup, CONTROLLER_PIDS, "pids.max",
		      r->tasks > 0 ? r->tasks * HOST_TASKS_EACH + HOST_TASKS_BESIDES : r->tasks));
	if (r->cpus && *r->cpus)
		TRY(cgroup_write(cgroup, CONTROLLER_CPUSET, "cpuset.cpus", r->cpus));
	if (r->memory_nodes && *r->memory_nodes)
		TRY(cgroup_write(cgroup, CONTROLLER_CPUSET, "cpuset.mems", r->memory_nodes));
	return r->unified ? apply_named_files(r->unified, cgroup) : 0;
}

struct limits resources_for_guest(const struct resources *r)
{
	struct limits limits = limits_of_own_cgroup();
	if (r->memory > 0)
		limits.memory = r->memory;
	if (r->tasks > 0)
		limits.tasks = r->tasks;
	if (r->cpu_quota > 0)
		limits.cpu_quota_us = r->cpu_quota;
	if (r->cpu_quota > 0 && r->cpu_period > 0)
		limits.cpu_period_us = r->cpu_period;
	return limits;
}
