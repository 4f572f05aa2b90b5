#include "runtime/cgroup/resources.h"

#include <math.h>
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

// runc's curve, which keeps the least, the default and the greatest: 2, 1024 and 262144 shares give
// 1, 100 and 10000.
static int64_t weight_of(int64_t shares)
{
	if (shares <= SHARES_MIN || shares >= SHARES_MAX)
		return shares <= SHARES_MIN ? 1 : WEIGHT_MAX;
	double bits = log2((double)shares);
	return (int64_t)ceil(pow(10, (bits - 1) * (bits + 126) / 612));
}

int64_t resources_cpu_weight(const struct resources *r)
{
	return r->cpu_shares ? weight_of(r->cpu_shares) : 0;
}

int64_t resources_shares_of(int64_t weight, bool unified)
{
	if (!unified)
		return MIN(weight, SHARES_MAX);
	int64_t low = SHARES_MIN, high = SHARES_MAX;
	while (low < high) {
		int64_t middle = (low + high) / 2;
		if (weight_of(middle) < weight)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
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

// Only the BFQ scheduler takes version 1's weights, which version 2's own controller must scale.
static long apply_io_weight(int64_t weight, const struct cgroup *cgroup)
{
	const char *file = cgroup->unified ? "io.bfq.weight" : "blkio.bfq.weight";
	if (!weight || cgroup_has_file(cgroup, CONTROLLER_IO, file))
		return set_limit(cgroup, CONTROLLER_IO, file, weight);
	if (!cgroup->unified)
		return set_limit(cgroup, CONTROLLER_IO, "blkio.weight", weight);
	return set_limit(cgroup, CONTROLLER_IO, "io.weight",
			 1 + (weight - IO_WEIGHT_MIN) * (WEIGHT_MAX - 1) /
					 (IO_WEIGHT_MAX - IO_WEIGHT_MIN));
}

static long apply_io(const struct resources *r, const struct cgroup *cgroup)
{
	static const char *const files[] = { "read_bps", "write_bps", "read_iops", "write_iops" };
	static const char *const keys[] = { "rbps", "wbps", "riops", "wiops" };
	for (size_t i = 0; i < r->throttle_count; i++) {
		const struct throttle *it = &r->throttles[i];
		const char *file = lasting_printf("blkio.throttle.%s_device", files[it->kind]);
		const char *value = lasting_printf("%ld", it->rate);
		if (cgroup->unified)
			value = lasting_printf("%s=%s", keys[it->kind], it->rate ? value : "max");
		TRY(cgroup_write(cgroup, CONTROLLER_IO, cgroup->unified ? "io.max" : file,
				 lasting_printf("%ld:%ld %s", it->major, it->minor, value)));
	}
	return apply_io_weight(r->io_weight, cgroup);
}

long resources_apply(const struct resources *r, const struct cgroup *cgroup)
{
	TRY(cgroup->unified ? apply_version_2(r, cgroup) : apply_version_1(r, cgroup));
	int64_t tasks = r->tasks > 0 ? r->tasks * HOST_TASKS_EACH + HOST_TASKS_BESIDES : r->tasks;
	TRY(set_limit(cgroup, CONTROLLER_PIDS, "pids.max", MIN(tasks, (int64_t)CGROUP_TASKS_MOST)));
	TRY(apply_io(r, cgroup));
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
