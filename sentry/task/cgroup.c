#include "sentry/task/cgroup.h"

#include "base/journal.h"
#include "base/log.h"
#include "platform/platform.h"
#include "sentry/task/freeze.h"
#include "sentry/task/origin.h"
#include "sentry/task/sleep.h"

struct tree cgroups_due;
struct waitq cgroups_became_due = WAITQ_INIT;

int64_t cpu_bucket_settle(struct cpu_bucket *bucket, int64_t now, int64_t used_ns, double rate,
			  int64_t span, int cpus)
{
	double most = MIN(rate, (double)MACHINE_CPUS_MAX) * (double)span;
	double credit = (double)(bucket->credit_ns - (used_ns - bucket->used_ns)) +
			rate * (double)(now - bucket->settled_at);
	credit = bucket->settled_at ? MIN(credit, most) : most;
	*bucket = (struct cpu_bucket){ now, used_ns, (int64_t)credit };
	return (int64_t)MIN(credit < 0 ? -credit / rate : credit / MAX(cpus, 1), (double)span);
}

struct cgroup *cgroup_next_locked(const struct cgroup *at, const struct cgroup *top)
{
	struct tree_node *next = tree_at_least(&at->children, 0);
	for (; !next && at != top; at = at->parent)
		next = tree_next(&at->sibling_node);
	return ITEM_OF(next, struct cgroup, sibling_node);
}

struct cgroup *cgroup_common_ancestor(struct cgroup *a, struct cgroup *b)
{
	while (a && b && a != b) {
		if (a->depth > b->depth)
			a = a->parent;
		else
			b = b->parent;
	}
	return a == b ? a : NULL;
}

void cgroup_show_path(struct cgroup *cgroup, struct cgroup *top, struct text *out)
{
	const struct cgroup *common = cgroup_common_ancestor(cgroup, top);
	if (!common || cgroup == top) {
		text_printf(out, "/");
		return;
	}
	for (; top != common; top = top->parent)
		text_printf(out, "/..");
	for (int depth = common->depth + 1; depth <= cgroup->depth; depth++)
		CGROUP_FOR_EACH_UP(step, cgroup)
			if (step->depth == depth)
				text_printf(out, "/%s", step->name);
}

void cgroup_attend_locked(struct cgroup *cgroup, int64_t when)
{
	struct tree_node *node = &cgroup->due_node;
	if (!cgroup->dir || when == NEVER || (node->height && node->key <= (uint64_t)when))
		return;
	tree_remove(&cgroups_due, node);
	tree_insert(&cgroups_due, node, (uint64_t)when);
	waitq_wake(&cgroups_became_due, WAIT_ANY_EVENT);
}

void cgroup_note_change_locked(struct cgroup *cgroup, enum cgroup_events file)
{
	cgroup->changes[file]++;
	cgroup->unannounced |= 1U << file;
	cgroup_attend_locked(cgroup, clock_now());
}

void cgroup_count_event_locked(struct cgroup *cgroup, enum cgroup_counter counter,
			       enum cgroup_events file)
{
	CGROUP_FOR_EACH_UP(up, cgroup) {
		up->counters[counter]++;
		cgroup_note_change_locked(up, file);
	}
}

static bool is_full_locked(const struct container_cgroup *container)
{
	return container->limits.tasks && container->root.tasks >= container->limits.tasks;
}

bool cgroup_admits_locked(const struct task *t)
{
	CGROUP_FOR_EACH_UP(up, t->process->cgroup) {
		if (up->parent ? up->tasks < up->settings[PIDS_MAX] : !is_full_locked(t->container))
			continue;
		cgroup_count_event_locked(up, PIDS_MAX_EVENTS, PIDS_EVENTS);
		return false;
	}
	return true;
}

// From `cgroup` up to `end`, which is left out.
static void count_tasks_locked(struct cgroup *cgroup, const struct cgroup *end, int64_t tasks,
			       int64_t live_tasks)
{
	for (; cgroup && cgroup != end; cgroup = cgroup->parent) {
		bool was_populated = cgroup->live_tasks;
		cgroup->tasks += tasks;
		cgroup->live_tasks += live_tasks;
		cgroup->counters[PIDS_PEAK] = MAX(cgroup->counters[PIDS_PEAK], cgroup->tasks);
		if (cgroup->parent && was_populated != (cgroup->live_tasks > 0))
			cgroup_note_change_locked(cgroup, CGROUP_EVENTS);
	}
}

void cgroup_count_tasks_locked(struct cgroup *cgroup, int64_t tasks, int64_t live_tasks)
{
	count_tasks_locked(cgroup, NULL, tasks, live_tasks);
}

void process_set_cgroup_locked(struct process *process, struct cgroup *cgroup)
{
	struct cgroup *old = process->cgroup_node.linked ? process->cgroup : NULL;
	struct usage usage = process_usage_locked(process);
	if (old) {
		list_remove(&old->processes, &process->cgroup_node);
		old->other_user_ns += usage.user_ns;
		old->other_system_ns += usage.system_ns;
	}
	if (cgroup) {
		list_append(&cgroup->processes, &process->cgroup_node);
		cgroup->other_user_ns -= usage.user_ns;
		cgroup->other_system_ns -= usage.system_ns;
	}
	const struct cgroup *common = cgroup_common_ancestor(old, cgroup);
	int64_t live = (int64_t)process->thread_count;
	int64_t tasks = live + (process->leader && process->leader->exited);
	count_tasks_locked(old, common, -tasks, -live);
	count_tasks_locked(cgroup, common, tasks, live);
	process->cgroup = cgroup;
	process_update_hold_locked(process);
}

bool cgroup_is_freezing_locked(struct cgroup *cgroup)
{
	CGROUP_FOR_EACH_UP(up, cgroup)
		if (up->settings[CGROUP_FREEZE])
			return true;
	return false;
}

// The freezer also ends a call that is waiting, which is served again later. A throttled task
// finishes its call first.
void process_update_hold_locked(struct process *process)
{
	bool was_held = process->is_held, freezes = cgroup_is_freezing_locked(process->cgroup);
	bool is_held = freezes;
	CGROUP_FOR_EACH_UP(up, process->cgroup)
		is_held |= up->is_throttled || up->awaits_turn;
	process->is_held = is_held;
	if (!is_held && !was_held)
		return;
	LIST_FOR_EACH(thread, &process->threads, struct task, thread_node) {
		if (thread->stays_held)
			waiter_wake(&thread->waiter);
		else if (freezes)
			task_ask_to_freeze_locked(thread);
		else if (is_held && thread->thread)
			guest_thread_recall(thread->thread);
	}
}

void task_stay_held_locked(struct task *t)
{
	t->stays_held = true;
	TASK_SLEEP_WHILE_LOCKED(t->process->is_held && !t->waiter.freezing && !t->trace.trap_wanted,
				NEVER);
	t->stays_held = false;
}

static bool is_full(const struct container_cgroup *container)
{
	GUARD(&tasks_lock);
	return is_full_locked(container);
}

void cgroup_explain_refusal(const struct task *t)
{
	struct origin *origin = t->process->origin;
	if (!is_full(t->container) ||
	    atomic_exchange(origin ? &origin->told_of_tasks : &t->container->told_of_tasks, true))
		return;
	journal_note(JOURNAL_DENIED, "a new process or thread\na higher --pids");
	log_warning("denied a new process or thread; allow it with a higher --pids, or pids limit");
}
