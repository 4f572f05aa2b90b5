// The cpu controller, as the monitor enforces it from samples of CPU time.
//
// Theory of operation
//
// A cgroup earns CPU time at the rate of its limit, and can save up one period's. When a sample
// finds it in debt, its processes are held until that is paid. So a late sample costs it later, and
// the average is exact. A cpuset limits the rate too, since the host may refuse its affinity.
//
// Siblings take turns once one of them has a weight of its own. Each has a virtual runtime, which
// is its CPU time over its weight. From the lowest up, their runnable tasks each claim a CPU, and a
// cgroup that gets none is held until the next turn. So no weight keeps a CPU idle.
//
// Trust: a stub may ignore the recall that would hold it. Its debt then grows, and it is killed.
#include "sentry/cgroup/internal.h"
#include "sentry/task/life.h"

#define CPU_GAP_MAX (100 * MILLISECOND)
#define TURN (10 * MILLISECOND)
#define DEBT_MAX_PER_CPU (5 * SECOND)

struct usage cgroup_usage_locked(struct cgroup *top)
{
	struct usage usage = { 0 };
	CGROUP_FOR_EACH_DOWN(cgroup, top)
		usage_add(&usage, (struct usage){ cgroup->other_user_ns, cgroup->other_system_ns });
	CGROUP_FOR_EACH_PROCESS(process, top)
		usage_add(&usage, process_usage_locked(process));
	return usage;
}

static int64_t used_ns_locked(struct cgroup *top)
{
	struct usage usage = cgroup_usage_locked(top);
	return usage.user_ns + usage.system_ns;
}

// In CPUs, or 0 if it has no limit of its own.
static double cpu_rate_locked(const struct cgroup *cgroup)
{
	const int64_t *settings = cgroup->settings;
	int cpus = 0, inherited = 0;
	for (int cpu = 0; cpu < machine.cpus; cpu++) {
		cpus += !(cgroup->barred_cpus[cpu / 64] >> cpu % 64 & 1);
		inherited += !(cgroup->parent->barred_cpus[cpu / 64] >> cpu % 64 & 1);
	}
	double rate =
		MIN((double)settings[CPU_QUOTA_US] / (double)settings[CPU_PERIOD_US], (double)cpus);
	return rate < inherited ? rate : 0;
}

static void kill_those_running_locked(struct cgroup *top)
{
	CGROUP_FOR_EACH_PROCESS(process, top)
		LIST_FOR_EACH(thread, &process->threads, struct task, thread_node)
			if (!thread->stays_held && !thread->waiter.asleep)
				process_kill_locked(process, SIGKILL);
}

int64_t cgroup_sample_cpu_locked(struct cgroup_dir *dir, int64_t now)
{
	struct cgroup *cgroup = dir->cgroup;
	struct cpu_bucket *bucket = &dir->bucket, last = *bucket;
	double rate = cgroup->live_tasks ? cpu_rate_locked(cgroup) : 0;
	if (!rate) {
		*bucket = (struct cpu_bucket){ 0 };
		return NEVER;
	}
	int64_t period = cgroup->settings[CPU_PERIOD_US] * MICROSECOND;
	int64_t gap =
		cpu_bucket_settle(bucket, now, used_ns_locked(cgroup), rate, period, machine.cpus);
	int64_t periods = last.settled_at ? now / period - last.settled_at / period : 0;
	cgroup->counters[CPU_PERIODS] += periods;
	if (last.credit_ns < 0) {
		cgroup->counters[CPU_THROTTLES] += periods;
		cgroup->counters[CPU_THROTTLED_US] += (now - last.settled_at) / MICROSECOND;
		if (bucket->credit_ns < MIN(last.credit_ns, -DEBT_MAX_PER_CPU * machine.cpus))
			kill_those_running_locked(cgroup);
	}
	if (bucket->credit_ns < 0)
		gap += period / 2; // so that it then has something to spend
	else if (last.settled_at && last.used_ns == bucket->used_ns)
		gap = CPU_GAP_MAX;
	return now + MAX(MIN(gap, CPU_GAP_MAX), SAMPLE_GAP_MIN);
}

struct free_cpus {
	int count;
	uint64_t taken[MACHINE_CPU_WORDS];
};

static bool claim_cpu(struct free_cpus *cpus, const uint64_t *affinity)
{
	for (size_t i = 0; cpus->count && i < MACHINE_CPU_WORDS; i++) {
		uint64_t usable = affinity[i] & ~cpus->taken[i];
		if (usable) {
			cpus->taken[i] |= usable & -usable;
			cpus->count--;
			return true;
		}
	}
	return false;
}

// Whether a limit or the freezer holds it, at `top` or below.
static bool is_held_within_locked(struct cgroup *cgroup, const struct cgroup *top)
{
	for (; cgroup != top->parent; cgroup = cgroup->parent)
		if (cgroup->is_throttled || cgroup->settings[CGROUP_FREEZE] ||
		    (cgroup != top && cgroup->awaits_turn))
			return true;
	return false;
}

// Gives how many of its tasks got one, or -1 if none is runnable.
static int claim_cpus_locked(struct cgroup *top, struct free_cpus *cpus)
{
	int claimed = -1;
	CGROUP_FOR_EACH_PROCESS(process, top)
		LIST_FOR_EACH(t, &process->threads, struct task, thread_node)
			if ((t->stays_held || task_state_locked(t) == 'R') &&
			    !is_held_within_locked(process->cgroup, top))
				claimed = MAX(claimed, 0) + claim_cpu(cpus, t->scheduling.affinity);
	return claimed;
}

// One that has been idle starts from `floor`, so that it cannot save up.
static uint64_t advance_runtime_locked(struct cgroup_dir *dir, uint64_t floor)
{
	int64_t used = used_ns_locked(dir->cgroup), more = MAX(used - dir->weighed_ns, 0L);
	if (dir->turn_node.key && dir->weighed_ns)
		floor = MAX(floor, dir->turn_node.key +
					   (uint64_t)(more / dir->cgroup->settings[CPU_WEIGHT]));
	dir->weighed_ns = used;
	dir->out_of_turn_ns = dir->cgroup->awaits_turn ? dir->out_of_turn_ns + more : 0;
	if (dir->out_of_turn_ns > DEBT_MAX_PER_CPU * machine.cpus)
		kill_those_running_locked(dir->cgroup);
	return MAX(floor, 1UL);
}

static void set_awaits_turn_locked(struct cgroup *cgroup, bool awaits_turn)
{
	if (cgroup->awaits_turn == awaits_turn)
		return;
	cgroup->awaits_turn = awaits_turn;
	cgroup_update_holds_locked(cgroup);
}

bool cgroup_has_own_weight_locked(const struct cgroup *cgroup)
{
	return cgroup->live_tasks && cgroup->settings[CPU_WEIGHT] != CPU_WEIGHT_DEFAULT;
}

int64_t cgroup_give_turns_locked(struct cgroup_dir *dir, int64_t now)
{
	struct cgroup *parent = dir->cgroup;
	bool has_weights = false, is_contended = false, is_first = true;
	TREE_FOR_EACH(child, &parent->children, struct cgroup, sibling_node)
		has_weights |= cgroup_has_own_weight_locked(child);
	struct tree line = { NULL };
	TREE_FOR_EACH(child, &parent->children, struct cgroup, sibling_node) {
		struct cgroup_dir *its = dir_of_locked(child);
		if (has_weights && child->live_tasks) {
			tree_insert(&line, &its->turn_node,
				    advance_runtime_locked(its, dir->least_runtime));
		} else {
			its->weighed_ns = 0;
			set_awaits_turn_locked(child, false);
		}
	}
	struct free_cpus cpus = { machine.cpus };
	CGROUP_FOR_EACH_UP(up, parent) {
		int64_t quota = cgroup_setting_of(up, CPU_QUOTA_US);
		int64_t period = cgroup_setting_of(up, CPU_PERIOD_US);
		cpus.count = (int)MIN((int64_t)cpus.count, (quota - 1) / period + 1);
	}
	TREE_FOR_EACH(next, &line, struct cgroup_dir, turn_node) {
		int claimed = claim_cpus_locked(next->cgroup, &cpus);
		if (claimed >= 0) {
			dir->least_runtime = is_first ? next->turn_node.key : dir->least_runtime;
			is_contended = !is_first;
			is_first = false;
		}
		set_awaits_turn_locked(next->cgroup, !claimed);
		tree_remove(&line, &next->turn_node);
	}
	return !has_weights ? NEVER : now + (is_contended ? TURN : CPU_GAP_MAX);
}
