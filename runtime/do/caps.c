#include "runtime/do/caps.h"

#include <math.h>
#include <sched.h>
#include <string.h>

#include "base/clock.h"
#include "base/host.h"
#include "base/log.h"
#include "runtime/cgroup/resources.h"
#include "runtime/do/memory_sample.h"
#include "runtime/do/own_cgroup.h"

enum { CPU_PERIOD_US = 100000, ROOM_TO_SAVE = 64 << 20, DEFAULT_TASKS = 8192 };

static bool can_limit(const struct cgroup *cgroup, enum controller controller)
{
	const char *files[2][2] = { { "cpu.cfs_quota_us", "cpu.max" },
				    { "memory.limit_in_bytes", "memory.max" } };
	return cgroup_has_file(cgroup, controller,
			       files[controller == CONTROLLER_MEMORY][cgroup->unified]);
}

bool caps_have_cgroup(enum controller controller)
{
	struct caps trial = { 0 };
	bool has = own_cgroup_make(&trial, controller == CONTROLLER_MEMORY,
				   controller == CONTROLLER_CPU) == 0 &&
		   can_limit(&trial.cgroup, controller);
	caps_release(&trial);
	return has;
}

// No stub can change its affinity. Starting from our own CPU spreads sandboxes over the host.
static long keep_to_cpus(double count)
{
	if (count != floor(count)) {
		log_error(
			"--cpus %g: a share of a CPU needs a cgroup, and this user can make none; "
			"give a whole number, or %s",
			count, cgroup_remedy);
		return -ENOTSUP;
	}
	cpu_set_t allowed, chosen;
	CPU_ZERO(&chosen);
	TRY(log_failure(HOST(sched_getaffinity(0, sizeof allowed, &allowed)), "--cpus"));
	int first = MAX(sched_getcpu(), 0);
	for (int cpu = first; cpu < first + CPU_SETSIZE && CPU_COUNT(&chosen) < count; cpu++)
		if (CPU_ISSET(cpu % CPU_SETSIZE, &allowed))
			CPU_SET(cpu % CPU_SETSIZE, &chosen);
	return log_failure(HOST(sched_setaffinity(0, sizeof chosen, &chosen)), "--cpus");
}

static long sample_memory(struct caps *caps)
{
	const char *obstacle = memory_sample_obstacle();
	if (obstacle) {
		log_error("--memory: this user can make no cgroup, and %s; %s", obstacle,
			  cgroup_remedy);
		return -ENOTSUP;
	}
	log_warning("this user can make no cgroup, so --memory is enforced by sampling "
		    "(see picket doctor)");
	caps->memory_is_sampled = true;
	return 0;
}

long caps_prepare(struct caps *caps)
{
	struct resources held = { 0 };
	if (caps->memory || caps->cpus > 0)
		TRY(own_cgroup_make(caps, caps->memory, caps->cpus > 0));
	if (caps->memory && can_limit(&caps->cgroup, CONTROLLER_MEMORY))
		held.memory = held.memory_and_swap = caps->memory;
	else if (caps->memory)
		TRY(sample_memory(caps));
	if (caps->cpus > 0 && can_limit(&caps->cgroup, CONTROLLER_CPU)) {
		held.cpu_period = CPU_PERIOD_US;
		held.cpu_quota = lround(caps->cpus * CPU_PERIOD_US);
	} else if (caps->cpus > 0) {
		TRY(keep_to_cpus(caps->cpus));
	}
	TRY(resources_apply(&held, &caps->cgroup));
	if (!held.memory && !held.cpu_quota)
		caps_release(caps);

	machine_probe();
	caps->limits = limits_of_own_cgroup();
	limits_lower(&caps->limits, (struct limits){ caps->memory, caps->tasks ?: DEFAULT_TASKS,
						     held.cpu_quota, held.cpu_period });
	return 0;
}

bool caps_memory_was_passed(const struct caps *caps)
{
	const char *label = "\noom_kill ";
	char events[CGROUP_VALUE_MAX];
	cgroup_read(&caps->cgroup, CONTROLLER_MEMORY,
		    caps->cgroup.unified ? "memory.events" : "memory.oom_control", events);
	const char *count = strstr(events, label);
	return caps->memory && count && count[strlen(label)] != '0';
}

void caps_relax(const struct caps *caps)
{
	struct resources relaxed = { 0 };
	if (caps->memory && can_limit(&caps->cgroup, CONTROLLER_MEMORY))
		relaxed.memory = relaxed.memory_and_swap = 2 * caps->memory + ROOM_TO_SAVE;
	if (caps->cpus > 0 && caps->cpus < 1 && can_limit(&caps->cgroup, CONTROLLER_CPU))
		relaxed.cpu_quota = CPU_PERIOD_US;
	IGNORE(resources_apply(&relaxed, &caps->cgroup));
}

json_object *caps_describe(const struct caps *caps)
{
	json_object *limits = json_object_new_object();
	if (caps->memory) {
		put_integer(limits, "memory_bytes", caps->memory);
		put_string(limits, "memory_enforced_by",
			   caps->memory_is_sampled ? "sampling" : "cgroup");
	}
	if (caps->cpus > 0)
		put_member(limits, "cpus", new_decimal(caps->cpus));
	if (caps->tasks)
		put_integer(limits, "pids", caps->tasks);
	if (caps->timeout)
		put_member(limits, "timeout_seconds", new_decimal((double)caps->timeout / SECOND));
	return limits;
}

void caps_release(struct caps *caps)
{
	own_cgroup_remove(caps);
}
