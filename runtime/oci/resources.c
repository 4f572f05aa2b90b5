#include "runtime/oci/resources.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "runtime/lasting.h"
#include "sentry/system/machine.h"

// Each guest thread is a stub and a Sentry thread. The rest is for picket's own threads.
enum { HOST_TASKS_EACH = 2, HOST_TASKS_BESIDES = 24 };
enum { SHARES_MIN = 2, SHARES_MAX = 262144, WEIGHT_MAX = 10000 };

static int64_t read_limit(struct field resources, const char *path)
{
	return field_integer(field_at(resources, path), -1, INT64_MAX, 0);
}

struct resources resources_read(struct field field)
{
	// A guest opens no host device and maps no huge page file, so `devices` and
	// `hugepageLimits` hold by themselves.
	static const char *const unsupported[] = {
		"blockIO",
		"network",
		"rdma",
		"memory.disableOOMKiller",
		"cpu.realtimeRuntime",
		"cpu.realtimePeriod",
		"cpu.burst",
		"cpu.idle",
	};
	for (size_t i = 0; i < ARRAY_SIZE(unsupported); i++)
		field_refuse_if_set(field_at(field, unsupported[i]));
	struct field unified = field_at(field, "unified");
	for (char **file = field_keys(unified); *file; file++)
		if (strchr(*file, '/') || !field_string(field_member(unified, *file), NULL))
			field_refuse(unified, "must map names of files to strings");
	// Engines send the highest number for "as the host has it".
	uint64_t swappiness = field_unsigned(field_at(field, "memory.swappiness"), UINT64_MAX);
	return (struct resources){
		.swappiness = swappiness == UINT64_MAX ? NULL : lasting_printf("%lu", swappiness),
		.memory = read_limit(field, "memory.limit"),
		.memory_and_swap = read_limit(field, "memory.swap"),
		.memory_reserved = read_limit(field, "memory.reservation"),
		.cpu_shares = field_integer(field_at(field, "cpu.shares"), 0, INT64_MAX, 0),
		.cpu_quota = read_limit(field, "cpu.quota"),
		.cpu_period = field_integer(field_at(field, "cpu.period"), 0, INT64_MAX, 0),
		.tasks = field_integer(field_at(field, "pids.limit"), -1, INT32_MAX, 0),
		.cpus = field_string(field_at(field, "cpu.cpus"), ""),
		.memory_nodes = field_string(field_at(field, "cpu.mems"), ""),
		.unified = unified.value,
	};
}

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

void resources_show_to_guest(const struct resources *r)
{
	if (r->memory > 0)
		machine.limits.memory = r->memory;
	if (r->tasks > 0)
		machine.limits.tasks = r->tasks;
	if (r->cpu_quota > 0)
		machine.limits.cpu_quota_us = r->cpu_quota;
	if (r->cpu_quota > 0 && r->cpu_period > 0)
		machine.limits.cpu_period_us = r->cpu_period;
}
