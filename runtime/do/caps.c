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
#include "runtime/support/lasting.h"

enum { ROOM_TO_SAVE = 64 << 20 };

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

static long check_whole_cpus(double count, const char *why)
{
	if (count == floor(count))
		return 0;
	log_error("--cpus %g: a share of a CPU needs a cgroup, and %s", count, why);
	return -ENOTSUP;
}

// Starting from our own CPU spreads sandboxes over the host.
long caps_choose_cpus(double count, cpu_set_t *out)
{
	cpu_set_t allowed;
	CPU_ZERO(out);
	TRY(log_failure(HOST(sched_getaffinity(0, sizeof allowed, &allowed)), "--cpus"));
	int first = MAX(sched_getcpu(), 0);
	for (int cpu = first; cpu < first + CPU_SETSIZE && (count <= 0 || CPU_COUNT(out) < count);
	     cpu++)
		if (CPU_ISSET(cpu % CPU_SETSIZE, &allowed))
			CPU_SET(cpu % CPU_SETSIZE, out);
	return 0;
}

// No stub can change its affinity.
static long keep_to_cpus(double count)
{
	TRY(check_whole_cpus(count,
			     lasting_printf("this user can make none; give a whole number, or %s",
					    cgroup_remedy)));
	cpu_set_t chosen;
	TRY(caps_choose_cpus(count, &chosen));
	return log_failure(HOST(sched_setaffinity(0, sizeof chosen, &chosen)), "--cpus");
}

static void work_out_limits(struct caps *caps, int64_t cpu_quota)
{
	caps->limits = limits_of_own_cgroup();
	limits_lower(&caps->limits, (struct limits){ caps->memory, caps->tasks ?: DEFAULT_TASKS,
						     cpu_quota, cpu_quota ? CPU_PERIOD_US : 0 });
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
	work_out_limits(caps, held.cpu_quota);
	return 0;
}

long caps_change(struct caps *caps, const struct caps *changes)
{
	struct resources held = { 0 };
	bool moves = changes->cpus != 0 && !can_limit(&caps->cgroup, CONTROLLER_CPU);
	bool samples = !can_limit(&caps->cgroup, CONTROLLER_MEMORY);
	const char *obstacle = changes->memory > 0 && samples ? memory_sample_obstacle() : NULL;
	if (obstacle) {
		log_error("--memory: the sandbox has no cgroup, and %s", obstacle);
		return -ENOTSUP;
	}
	if (moves)
		TRY(check_whole_cpus(changes->cpus, "the sandbox has none; give a whole number"));
	if (!samples)
		held.memory = held.memory_and_swap = changes->memory;
	if (changes->cpus != 0 && !moves) {
		held.cpu_period = CPU_PERIOD_US;
		held.cpu_quota = changes->cpus < 0 ? -1 : lround(changes->cpus * CPU_PERIOD_US);
	}
	TRY(resources_apply(&held, &caps->cgroup));
	if (changes->memory) {
		caps->memory = MAX(changes->memory, 0L);
		caps->memory_text = lasting_printf("%ldM", caps->memory >> 20);
		caps->memory_is_sampled = samples && caps->memory;
	}
	caps->tasks = MAX(changes->tasks ?: caps->tasks, 0L);
	caps->cpus = changes->cpus != 0 ? fmax(changes->cpus, 0) : caps->cpus;
	work_out_limits(caps, lround(caps->cpus * CPU_PERIOD_US));
	return moves;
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

struct caps caps_read(struct field limits)
{
	const char *enforcer = field_string(field_at(limits, "memory_enforced_by"), "");
	return (struct caps){ field_integer(field_at(limits, "memory_bytes"), 0, INT64_MAX, 0),
			      field_integer(field_at(limits, "pids"), 0, INT64_MAX, 0),
			      .cpus = json_object_get_double(field_at(limits, "cpus").value),
			      .memory_is_sampled = strcmp(enforcer, "sampling") == 0 };
}

void caps_release(struct caps *caps)
{
	own_cgroup_remove(caps);
}
