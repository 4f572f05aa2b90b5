#include "sentry/system/load.h"

#include "fs/goferfs/client.h"
#include "sentry/mm/mm.h"
#include "sentry/system/usage.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/life.h"

#define LOAD_PERIOD (5 * SECOND)
#define MEMORY_MAX_AGE (100 * MILLISECOND)

enum { LOAD_ONE = 1 << LOAD_SHIFT, LOAD_PERIODS_MAX = 2048 };

// What remains of each average after one period.
static const uint64_t load_decay[LOAD_AVERAGES] = { 1884, 2014, 2037 };

// Visits the tasks of one container. Its pid namespace may hold those of others too.
#define CGROUP_FOR_EACH_LOCKED(item, t)             \
	TASK_FOR_EACH_LOCKED(item, pid_ns_first(t)) \
		if (item->container == (t)->container)

static struct usage usage_measure_locked(const struct task *t)
{
	struct usage total = t->container->exited_usage;
	CGROUP_FOR_EACH_LOCKED(task, t)
		if (!task->exited)
			usage_add(&total, task_usage_locked(task));
	return total;
}

struct usage usage_measure(const struct task *t)
{
	GUARD(&tasks_lock);
	return usage_measure_locked(t);
}

struct usage usage_count(const struct task *t)
{
	struct pid_ns *ns = pid_ns_first(t);
	for (pid_t number = 1;; number++) {
		OWNED(task) task = NULL;
		{
			GUARD(&tasks_lock);
			struct task *next = task_from_locked(ns, number);
			if (!next)
				return usage_measure_locked(t);
			number = pid_number(next->pid, ns);
			task = next->account == t->account ? task_get(next) : NULL;
		}
		if (task)
			task_usage(task);
	}
}

// Nothing samples the run queue, so the load since the last look is the CPU time that was used.
static void loads_update_locked(const struct task *t)
{
	struct container_cgroup *latest = t->container;
	int64_t now = clock_read(CLOCK_BOOTTIME);
	if (!latest->sampled_at)
		latest->sampled_at = task_from_locked(pid_ns_first(t), 0)->started_at;
	int64_t elapsed = now - latest->sampled_at;
	if (elapsed < LOAD_PERIOD)
		return;
	struct usage usage = usage_measure_locked(t);
	int64_t busy_ns = usage.user_ns + usage.system_ns;
	uint64_t active = (uint64_t)(MAX(busy_ns - latest->busy_ns, 0) / (elapsed / LOAD_ONE));
	for (int64_t period = MIN(elapsed / LOAD_PERIOD, LOAD_PERIODS_MAX); period > 0; period--)
		for (int i = 0; i < LOAD_AVERAGES; i++)
			latest->loads[i] = (latest->loads[i] * load_decay[i] +
					    active * (LOAD_ONE - load_decay[i])) /
					   LOAD_ONE;
	latest->sampled_at = now;
	latest->busy_ns = busy_ns;
}

struct activity activity_measure(const struct task *t)
{
	GUARD(&tasks_lock);
	struct activity activity = { .forks = t->container->forks };
	CGROUP_FOR_EACH_LOCKED(task, t) {
		activity.tasks++;
		activity.running += task_state_locked(task) == 'R';
	}
	loads_update_locked(t);
	for (int i = 0; i < LOAD_AVERAGES; i++)
		activity.loads[i] = t->container->loads[i];
	return activity;
}

struct gofer_resident resident_of(struct mm *mm)
{
	struct gofer_resident resident;
	pid_t stub = mm_host_pid(mm);
	return stub && gofer_resident_size(stub, 0, &resident) == 0 ? resident
								    : (struct gofer_resident){ 0 };
}

// The address space of the container's next process from *number up, which it moves on.
static struct mm *mm_next(const struct task *t, pid_t *number)
{
	struct pid_ns *ns = pid_ns_first(t);
	GUARD(&tasks_lock);
	for (struct task *task; (task = task_from_locked(ns, *number));) {
		*number = pid_number(task->pid, ns) + 1;
		if (task->mm && task->container == t->container &&
		    task->process->threads.first == &task->thread_node)
			return mm_get(task->mm);
	}
	return NULL;
}

struct memory_use memory_measure(const struct task *t)
{
	int64_t now = clock_now();
	{
		GUARD(&tasks_lock);
		if (now < t->container->memory_expires)
			return t->container->memory;
	}
	struct memory_use use = { .kernel = t->account->used,
				  .total = machine_memory_within(limits_of(t)) };
	pid_t number = 0;
	for (struct mm *mm; (mm = mm_next(t, &number)); mm_put(mm)) {
		struct gofer_resident resident = resident_of(mm);
		use.anonymous += resident.anonymous;
		// Processes mostly map the same pages of these.
		use.mapped_files = MAX(use.mapped_files, resident.file);
		use.shared = MAX(use.shared, resident.shared);
		use.page_tables += resident.page_tables;
		use.locked += READ_ONCE(mm->locked_bytes);
		use.committed += READ_ONCE(mm->data_bytes);
	}
	use.used = MIN(use.anonymous + use.shared + use.kernel, use.total);
	use.free = use.total - use.used;
	GUARD(&tasks_lock);
	t->container->memory = use;
	t->container->memory_expires = now + MEMORY_MAX_AGE;
	return use;
}
