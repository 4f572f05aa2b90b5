#include "sentry/system/load.h"

#include <math.h>

#include "fs/goferfs/client.h"
#include "sentry/fd/fdtable.h"
#include "sentry/mm/resident.h"
#include "sentry/system/usage.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/life.h"

#define MEMORY_MAX_AGE (100 * MILLISECOND)

static const int load_windows[LOAD_AVERAGES] = { 60, 300, 900 };
const int pressure_windows[LOAD_AVERAGES] = { 10, 60, 300 };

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

// The container's next task from *number up, which it moves on. With a reference.
static struct task *task_next(const struct task *t, pid_t *number, bool must_be_runnable)
{
	struct pid_ns *ns = pid_ns_first(t);
	GUARD(&tasks_lock);
	for (struct task *task; (task = task_from_locked(ns, *number));) {
		*number = pid_number(task->pid, ns) + 1;
		if (task->container == t->container &&
		    (!must_be_runnable || task_state_locked(task) == 'R'))
			return task_get(task);
	}
	return NULL;
}

struct usage usage_count(const struct task *t)
{
	pid_t number = 0;
	for (struct task *task; (task = task_next(t, &number, false)); task_put(task))
		task_usage(task);
	return usage_measure(t);
}

size_t descriptors_count(const struct task *t)
{
	size_t count = 0;
	pid_t number = 0;
	for (struct task *task; (task = task_next(t, &number, false)); task_put(task)) {
		GUARD(&tasks_lock);
		if (task->fds && task->process->threads.first == &task->thread_node)
			for (int fd = 0; (fd = fd_next(task->fds, fd)) >= 0; fd++)
				count++;
	}
	return count;
}

int64_t task_run_delay(struct task *task)
{
	pid_t stub;
	{
		GUARD(&tasks_lock);
		stub = task->thread ? guest_thread_host_pid(task->thread) : 0;
	}
	struct gofer_resident told;
	return stub && gofer_resident_size(stub, GOFER_RESIDENT_DELAY, &told) == 0
		       ? (int64_t)MIN(told.run_delay_ns, (uint64_t)INT64_MAX)
		       : 0;
}

// How long the container's tasks have waited for a CPU since `then`. Only the runnable ones are
// asked, so that idle threads cost nothing.
static int64_t delay_since(const struct task *t, int64_t then, int64_t now)
{
	int64_t sum = 0;
	pid_t number = 0;
	for (struct task *task; (task = task_next(t, &number, true)); task_put(task)) {
		int64_t delay = task_run_delay(task);
		GUARD(&tasks_lock);
		int64_t known = task->delay_when_counted; // perhaps of an earlier stub
		sum += MIN(delay < known ? delay : delay - known,
			   MAX(now - MAX(then, task->started_at), 0L));
		task->delay_when_counted = delay;
	}
	return sum;
}

// Over `window` seconds.
static void average_in(double *average, double sample, int64_t seconds, int window)
{
	*average = sample + (*average - sample) * exp(-(double)seconds / window);
}

// Nothing samples the run queue. The load since the last look is the time that tasks ran or waited
// to run, and the pressure is what they waited for each CPU that they kept busy.
static void load_update(const struct task *t)
{
	struct load *load = &t->container->load;
	int64_t then, seconds;
	{
		GUARD(&tasks_lock);
		then = load->sampled_at ?: task_from_locked(pid_ns_first(t), 0)->started_at;
		seconds = (clock_read(CLOCK_BOOTTIME) - then) / SECOND;
		if (seconds <= 0)
			return;
		load->sampled_at = then + seconds * SECOND;
	}
	double span = (double)(seconds * SECOND);
	double waiting = (double)delay_since(t, then, then + seconds * SECOND) / span;
	GUARD(&tasks_lock);
	struct usage usage = usage_measure_locked(t);
	int64_t busy_ns = usage.user_ns + usage.system_ns;
	double runnable = waiting + (double)MAX(busy_ns - load->busy_ns, 0L) / span;
	double stalled = MIN(waiting / MAX(MIN(runnable, (double)machine.cpus), 1.0), 1.0);
	for (int i = 0; i < LOAD_AVERAGES; i++) {
		average_in(&load->runnable[i], runnable, seconds, load_windows[i]);
		average_in(&load->stalled[i], stalled, seconds, pressure_windows[i]);
	}
	load->busy_ns = busy_ns;
	load->stalled_ns += (int64_t)(stalled * span);
}

struct activity activity_measure(const struct task *t)
{
	load_update(t);
	GUARD(&tasks_lock);
	struct activity activity = { .forks = t->container->forks, .load = t->container->load };
	CGROUP_FOR_EACH_LOCKED(task, t) {
		activity.tasks++;
		activity.running += task_state_locked(task) == 'R';
	}
	return activity;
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
	uint64_t held = t->account->used, files = t->account->used_for[USE_FILE_DATA];
	struct memory_use use = { .shared = files,
				  .kernel = (held - MIN(files, held)) / ABI_PAGE * ABI_PAGE,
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
