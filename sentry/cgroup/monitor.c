// The monitor: one thread that enforces the limits on CPU time and memory, and tells of events.
//
// Theory of operation
//
// The host counts for each stub, so the monitor samples. It visits a cgroup when that is due, which
// is never for one that has no limit or no task. cpu.c has the rules for CPU time.
//
// Memory is sampled more often the nearer it is to a limit. Growth past memory.high is answered
// with a pause, and past memory.max a process is killed.
#include "fs/vfs/notify.h"
#include "sentry/cgroup/internal.h"
#include "sentry/mm/pages.h"
#include "sentry/mm/resident.h"
#include "sentry/task/freeze.h"
#include "sentry/task/life.h"

#define MEMORY_GAP_MAX SECOND
#define PAUSE_MAX (2 * SECOND)

enum {
	GROWTH_PER_NS = 2,     // bytes: about as fast as a program can fill memory
	GAP_PER_SAMPLE = 20,   // so that a container's samples take little of a CPU
	OOM_ADJUSTMENT = 1000, // weighs as much as the limit
};

// The processes of a subtree that have memory, with references.
struct census {
	size_t count;
	struct counted {
		struct process *process;
		struct mm *mm;
		uint64_t size, anonymous;
	} of[];
};

static void census_put(struct census *census)
{
	for (size_t i = 0; i < census->count; i++) {
		mm_put(census->of[i].mm);
		process_put(census->of[i].process);
	}
	mem_free(census);
}
DEFINE_OWNED(census)

// A guest at its limit must still be counted, and TASKS_MAX bounds the size.
static struct census *census_take(struct cgroup *top)
{
	GUARD(&tasks_lock);
	struct census *census =
		NEW_FLEX(&kernel_account, struct census, of, (size_t)top->live_tasks);
	if (!census)
		return NULL;
	CGROUP_FOR_EACH_PROCESS(process, top) {
		const struct task *t = process_live_thread_locked(process);
		if (t && t->mm && !(t->vfork_parent && t->vfork_parent->mm == t->mm))
			census->of[census->count++] =
				(struct counted){ process_get(process), mm_get(t->mm) };
	}
	return census;
}

// A page that processes have shared since a fork counts for each at first. Dividing it takes a walk
// of their page tables, so that is done only if the sum is above `harmless`. A restored
// process is always walked, since only that shows what it still has in its snapshot.
static struct memory_use census_measure(struct census *census, uint64_t harmless)
{
	struct memory_use use = { 0 };
	for (struct counted *one = census->of; one < census->of + census->count; one++) {
		struct gofer_resident resident = resident_of(one->mm);
		one->anonymous = resident.anonymous + resident.swapped;
		one->size = one->anonymous + resident.shared;
		use.anonymous += one->anonymous;
		// Processes mostly map the same pages of these.
		use.mapped_files = MAX(use.mapped_files, resident.file);
		use.shared = MAX(use.shared, resident.shared);
	}
	bool divides = census->count > 1 && use.anonymous + use.shared > harmless;
	for (struct counted *one = census->of; one < census->of + census->count; one++) {
		uint64_t share;
		if (!(divides || one->mm->restored) ||
		    mm_anonymous_share(&kernel_account, one->mm, &share) < 0)
			continue;
		use.anonymous += share - one->anonymous;
		one->size = MAX(one->size, share);
	}
	use.used = use.anonymous + use.shared;
	return use;
}

long cgroup_measure_memory(struct cgroup *top, struct memory_use *out)
{
	OWNED(census) census = census_take(top);
	if (!census)
		return -ENOMEM;
	*out = census_measure(census, 0);
	return 0;
}

static void oom_kill_locked(struct process *process)
{
	if (process->exiting || process->oom_score_adj == -OOM_ADJUSTMENT)
		return;
	cgroup_count_event_locked(process->cgroup, MEMORY_OOM_KILLS, MEMORY_EVENTS);
	process_kill_locked(process, SIGKILL);
}

// Linux would make the allocation wait if every process is exempt. Here it has been made, so one of
// them goes all the same.
static void out_of_memory_locked(struct cgroup *top, const struct census *census, int64_t used)
{
	struct process *victim = NULL;
	int64_t worst = INT64_MIN, limit = MAX(top->settings[MEMORY_MAX], (int64_t)OOM_ADJUSTMENT);
	for (size_t i = 0; i < census->count; i++) {
		struct process *process = census->of[i].process;
		if (process->exiting || !cgroup_is_within(process->cgroup, top)) {
			used -= (int64_t)census->of[i].size;
			continue;
		}
		int64_t score = (int64_t)census->of[i].size +
				(process->oom_score_adj == -OOM_ADJUSTMENT
					 ? INT64_MIN / 2
					 : limit / OOM_ADJUSTMENT * process->oom_score_adj);
		if (score > worst) {
			worst = score;
			victim = process;
		}
	}
	if (!victim || used <= top->settings[MEMORY_MAX])
		return;
	cgroup_count_event_locked(top, MEMORY_MAX_EVENTS, MEMORY_EVENTS);
	cgroup_count_event_locked(top, MEMORY_OOMS, MEMORY_EVENTS);
	cgroup_count_event_locked(victim->cgroup, MEMORY_OOM_KILLS, MEMORY_EVENTS);
	process_kill_locked(victim, SIGKILL);
	struct cgroup *group = NULL;
	for (struct cgroup *up = victim->cgroup; up != top->parent; up = up->parent)
		group = up->settings[MEMORY_OOM_GROUP] ? up : group;
	if (!group)
		return;
	cgroup_count_event_locked(group, MEMORY_OOM_GROUP_KILLS, MEMORY_EVENTS);
	CGROUP_FOR_EACH_PROCESS(process, group)
		oom_kill_locked(process);
}

static int64_t memory_limit_locked(const struct cgroup *cgroup)
{
	return cgroup->live_tasks ? MIN(cgroup->settings[MEMORY_HIGH], cgroup->settings[MEMORY_MAX])
				  : CGROUP_NO_LIMIT;
}

static int64_t memory_limit_if_due(const struct cgroup_dir *dir)
{
	GUARD(&tasks_lock);
	return dir->memory_due <= clock_now() ? memory_limit_locked(dir->cgroup) : CGROUP_NO_LIMIT;
}

static void sample_memory(struct cgroup_dir *dir)
{
	struct cgroup *cgroup = dir->cgroup;
	int64_t limit = memory_limit_if_due(dir);
	OWNED(census) census = limit == CGROUP_NO_LIMIT ? NULL : census_take(cgroup);
	if (!census)
		return;
	int64_t used = (int64_t)census_measure(census, (uint64_t)limit).used, now = clock_now();
	GUARD(&tasks_lock);
	int64_t high = cgroup->settings[MEMORY_HIGH];
	if (memory_limit_locked(cgroup) != limit) // so it is still due
		return;
	if (used > cgroup->settings[MEMORY_MAX]) {
		out_of_memory_locked(cgroup, census, used);
	} else if (used > MAX(high, dir->memory_used)) {
		cgroup_count_event_locked(cgroup, MEMORY_HIGH_EVENTS, MEMORY_EVENTS);
		dir->pause_ends =
			now + (int64_t)(PAUSE_MAX * ((double)(used - high) / (double)used));
	}
	dir->memory_used = used;
	int64_t gap = MIN((limit - used) / GROWTH_PER_NS, MEMORY_GAP_MAX);
	dir->memory_due = now + MAX(gap, SAMPLE_GAP_MIN);
}

// Gives when to come again.
static int64_t enforce_limits_locked(struct cgroup_dir *dir, int64_t now)
{
	struct cgroup *cgroup = dir->cgroup;
	int64_t next = cgroup_sample_cpu_locked(dir, now);
	bool throttles = dir->bucket.credit_ns < 0;
	if (memory_limit_locked(cgroup) != CGROUP_NO_LIMIT) {
		next = MIN(next, dir->memory_due);
		throttles |= now < dir->pause_ends;
	}
	if (throttles != cgroup->is_throttled) {
		cgroup->is_throttled = throttles;
		cgroup_update_holds_locked(cgroup);
	}
	if (cgroup_has_own_weight_locked(cgroup) && !dir->parent->gives_turns)
		cgroup_attend_locked(cgroup->parent, now);
	return cgroup_update_frozen_locked(cgroup) ? now + SAMPLE_GAP_MIN : next;
}

static void enforce(struct cgroup_dir *dir)
{
	struct cgroup *cgroup = dir->cgroup;
	int64_t began = clock_read(CLOCK_THREAD_CPUTIME_ID);
	if (dir->parent)
		sample_memory(dir);
	GUARD(&tasks_lock);
	int64_t now = clock_now(), next = cgroup_give_turns_locked(dir, now);
	dir->gives_turns = next != NEVER;
	if (dir->parent)
		next = MIN(next, enforce_limits_locked(dir, now));
	if (next == NEVER)
		return;
	struct cgroupfs *fs = container_of(dir->inode.fs, struct cgroupfs, fs);
	fs->rests_until = MAX(fs->rests_until, now) +
			  (clock_read(CLOCK_THREAD_CPUTIME_ID) - began) * GAP_PER_SAMPLE;
	cgroup_attend_locked(cgroup, MAX(next, fs->rests_until));
}

// With a reference, or NULL.
static struct inode *take_unannounced(struct cgroup_dir *dir, enum cgroup_events events,
				      size_t index)
{
	GUARD(&tasks_lock);
	bool has_changed = dir->cgroup->unannounced >> events & 1;
	dir->cgroup->unannounced &= ~(1U << events);
	return has_changed && cgroup_has_file_locked(dir->cgroup, &control_files[index])
		       ? inode_get(dir->files[index])
		       : NULL;
}

static void announce(struct cgroup_dir *dir)
{
	for (size_t i = 0; i < CONTROL_FILES; i++) {
		const struct control_file *file = &control_files[i];
		OWNED(inode) inode = file->events ? take_unannounced(dir, file->events, i) : NULL;
		if (!inode)
			continue;
		waitq_wake(&dir->changed, POLLPRI);
		notify_entry(&dir->inode, file->name, inode, IN_MODIFY, 0);
		notify_inode(inode, IN_MODIFY);
	}
}

// Gives the directory of one that is due, with a reference, or else the time to sleep until.
static struct inode *take_due(int64_t *next)
{
	GUARD(&tasks_lock);
	struct cgroup *first = ITEM_OF(tree_at_least(&cgroups_due, 0), struct cgroup, due_node);
	*next = first ? (int64_t)first->due_node.key : NEVER;
	if (!first || *next > clock_now())
		return NULL;
	tree_remove(&cgroups_due, &first->due_node);
	return inode_get(first->dir);
}

// Gives when the next is due.
static int64_t visit_next(void)
{
	int64_t next;
	OWNED(inode) due = take_due(&next);
	if (!due)
		return next;
	struct cgroup_dir *dir = cgroup_dir_of(due);
	enforce(dir);
	announce(dir);
	return 0;
}

static void *run_monitor(void *unused)
{
	WAITING_ON(&cgroups_became_due, WAIT_ANY_EVENT);
	for (;;) {
		freeze_hold(true);
		int64_t next = visit_next();
		freeze_hold(false);
		if (next)
			wait_uninterruptible(next);
	}
	return NULL;
}

long cgroup_monitor_start(void)
{
	static struct mutex lock = MUTEX_INIT(RANK_LEAF);
	static bool is_running;
	GUARD(&lock);
	is_running = is_running || host_thread_start(run_monitor, NULL) == 0;
	return is_running ? 0 : -ENOMEM;
}
