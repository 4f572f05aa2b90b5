// Cgroups, as tasks meet them: which one a process is in, what it may use, and being held there.
// Each container has a tree of its own. sentry/cgroup has the rules, the files and the limits.
//
// Locking: all is under tasks_lock.
#pragma once

#include "base/text.h"
#include "sentry/machine.h"
#include "sentry/task/task.h"

enum { LOAD_AVERAGES = 3 };

#define CGROUP_NO_LIMIT INT64_MAX

enum cgroup_setting {
	CGROUP_MAX_DEPTH,
	CGROUP_MAX_DESCENDANTS,
	CGROUP_FREEZE,
	CPU_QUOTA_US,
	CPU_PERIOD_US,
	CPU_WEIGHT,
	CPUSET_HAS_NODE,
	MEMORY_MIN,
	MEMORY_LOW,
	MEMORY_HIGH,
	MEMORY_MAX,
	MEMORY_SWAP_MAX,
	MEMORY_OOM_GROUP,
	PIDS_MAX,
	CGROUP_SETTINGS
};

enum cgroup_counter {
	CPU_PERIODS,
	CPU_THROTTLES,
	CPU_THROTTLED_US,
	MEMORY_HIGH_EVENTS,
	MEMORY_MAX_EVENTS,
	MEMORY_OOMS,
	MEMORY_OOM_KILLS,
	MEMORY_OOM_GROUP_KILLS,
	PIDS_MAX_EVENTS,
	PIDS_PEAK,
	CGROUP_COUNTERS
};

// The files that tell poll and inotify of a change.
enum cgroup_events { NO_EVENTS, CGROUP_EVENTS, MEMORY_EVENTS, PIDS_EVENTS, EVENT_FILES };

struct cgroup {
	// These never change. The root has no parent.
	struct cgroup *parent;
	const char *name;
	int depth;

	struct inode *dir; // a reference, which keeps the cgroup too; NULL once it is removed
	struct tree children;
	struct tree_node sibling_node; // its key is the cgroup's id
	struct list processes;	       // of process.cgroup_node, zombies included

	// Of its whole subtree. `tasks` includes zombies, and `live_tasks` does not.
	int64_t descendants, tasks, live_tasks;
	// With the CPU time of the processes that are in it now, this makes what was used in it.
	int64_t other_user_ns, other_system_ns;
	int64_t counters[CGROUP_COUNTERS];

	unsigned subtree_control;
	int64_t settings[CGROUP_SETTINGS];
	// Masks of what cpuset.cpus holds, and of what it and its ancestors rule out.
	uint64_t cpus[MACHINE_CPU_WORDS], barred_cpus[MACHINE_CPU_WORDS];
	bool is_throttled, awaits_turn, is_frozen;

	_Atomic uint64_t changes[EVENT_FILES];
	unsigned unannounced;	   // a bit for each of those
	struct tree_node due_node; // in cgroups_due
};

// In bytes, and at most a tenth of a second old.
struct memory_use {
	uint64_t anonymous, mapped_files, shared, page_tables, locked, committed;
	uint64_t kernel; // the Sentry's heap, but for file data, which is shared
	uint64_t total, used, free;
};

// CPU time that is earned at a steady rate. A zeroed one starts full.
struct cpu_bucket {
	int64_t settled_at, used_ns, credit_ns;
};
// `used_ns` is a running total. It earns `rate` CPUs, and holds what it earns in `span`. Gives how
// long its debt takes to pay, or else how long its credit lasts with `cpus` busy.
int64_t cpu_bucket_settle(struct cpu_bucket *bucket, int64_t now, int64_t used_ns, double rate,
			  int64_t span, int cpus);

// Averages over time, the shortest first. See sentry/system/load.c.
struct load {
	int64_t sampled_at, busy_ns, stalled_ns;
	double runnable[LOAD_AVERAGES], stalled[LOAD_AVERAGES];
};

// See sentry/system/throttle.h. What is not atomic is under tasks_lock.
struct cpu_throttle {
	struct gofer_client *gofer; // never changes
	atomic_bool is_on, is_over;
	_Atomic int64_t sentry_ns, next_look;
	int64_t gofer_ns;
	struct cpu_bucket bucket;
};

// What the tasks of one container may use, and what they have used.
struct container_cgroup {
	// These two never change.
	char container_id[128];
	int oom_score_adj; // of the processes that are started from outside

	struct cgroup root;
	struct limits limits;	   // the host enforces all but the number of tasks
	atomic_bool told_of_tasks; // for those that have no origin
	atomic_bool told_of_host_socket;
	uint64_t forks;
	_Atomic uint64_t stored_bytes;
	struct usage exited_usage;
	struct cpu_throttle throttle;

	// What sentry/system/load.c measured last.
	struct load load;
	int64_t memory_expires;
	struct memory_use memory;
};

static inline struct limits limits_of(const struct task *t)
{
	GUARD(&tasks_lock);
	return t->container->limits;
}

// Each declares `item`. They visit a cgroup and its ancestors; a subtree, parents first; and the
// processes in a subtree.
#define CGROUP_FOR_EACH_UP(item, from) for (struct cgroup *item = from; item; item = item->parent)
#define CGROUP_FOR_EACH_DOWN(item, top) \
	for (struct cgroup *item = top; item; item = cgroup_next_locked(item, top))
#define CGROUP_FOR_EACH_PROCESS(item, top)     \
	CGROUP_FOR_EACH_DOWN(item##_home, top) \
		LIST_FOR_EACH(item, &item##_home->processes, struct process, cgroup_node)
struct cgroup *cgroup_next_locked(const struct cgroup *at, const struct cgroup *top);

// NULL if they are of different containers.
struct cgroup *cgroup_common_ancestor(struct cgroup *a, struct cgroup *b);
static inline bool cgroup_is_within(struct cgroup *cgroup, struct cgroup *top)
{
	return cgroup_common_ancestor(cgroup, top) == top;
}
// As it looks from `top`: "/", "/a/b" or "/../c".
void cgroup_show_path(struct cgroup *cgroup, struct cgroup *top, struct text *out);

// For the monitor (sentry/cgroup/monitor.c): those that it has to look at, by the time.
extern struct tree cgroups_due;
extern struct waitq cgroups_became_due;
// Has it look no later than `when`.
void cgroup_attend_locked(struct cgroup *cgroup, int64_t when);
void cgroup_note_change_locked(struct cgroup *cgroup, enum cgroup_events file);
// Counts one for it and for each ancestor.
void cgroup_count_event_locked(struct cgroup *cgroup, enum cgroup_counter counter,
			       enum cgroup_events file);

// Whether each pids.max allows the task, which is about to join its process. Counts a refusal.
bool cgroup_admits_locked(const struct task *t);
void cgroup_count_tasks_locked(struct cgroup *cgroup, int64_t tasks, int64_t live_tasks);
// Moves a process with its tasks. NULL stands for nowhere, before it begins and after it is reaped.
void process_set_cgroup_locked(struct process *process, struct cgroup *cgroup);

// Whether its cgroup.freeze is set, or an ancestor's.
bool cgroup_is_freezing_locked(struct cgroup *cgroup);
// After its cgroup was frozen or throttled, or no longer is.
void process_update_hold_locked(struct process *process);
// By the task itself, if its process is held. It may return early.
void task_stay_held_locked(struct task *t);

// After a clone has failed: if the container's limit on tasks is the cause, says so once. Hold no
// lock.
void cgroup_explain_refusal(const struct task *t);
