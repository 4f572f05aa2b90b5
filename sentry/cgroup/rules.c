// What may be done to a tree of cgroups, and what follows from it. cgroup-v2.rst has the rules.
#include <unistd.h>

#include "platform/platform.h"
#include "sentry/cgroup/internal.h"
#include "sentry/system/priority.h"
#include "sentry/task/freeze.h"

unsigned cgroup_controllers_locked(const struct cgroup *cgroup)
{
	return cgroup->parent ? cgroup->parent->subtree_control : ALL_CONTROLLERS;
}

bool cgroup_has_file_locked(const struct cgroup *cgroup, const struct control_file *file)
{
	return cgroup->dir && (file->controller == CORE ||
			       cgroup_controllers_locked(cgroup) >> file->controller & 1);
}

bool cgroup_counts_memory_of(const struct process *process)
{
	GUARD(&tasks_lock);
	for (const struct cgroup *up = process->cgroup; up->parent; up = up->parent)
		if (cgroup_controllers_locked(up) >> MEMORY & 1)
			return true;
	return false;
}

static bool has_tasks_below_locked(const struct cgroup *cgroup)
{
	TREE_FOR_EACH(child, &cgroup->children, struct cgroup, sibling_node)
		if (child->live_tasks)
			return true;
	return false;
}

static bool has_own_tasks_locked(const struct cgroup *cgroup)
{
	LIST_FOR_EACH(process, &cgroup->processes, struct process, cgroup_node)
		if (process->thread_count)
			return true;
	return false;
}

// Any controller but memory may be on in a cgroup that has processes. Linux then takes it for the
// root of a threaded subtree, and lets no process into the cgroups below.
static bool is_thread_root_locked(const struct cgroup *cgroup)
{
	return cgroup->parent && cgroup->subtree_control && has_own_tasks_locked(cgroup);
}

static bool is_valid_domain_locked(const struct cgroup *cgroup)
{
	CGROUP_FOR_EACH_UP(up, cgroup->parent)
		if (is_thread_root_locked(up))
			return false;
	return true;
}

static bool may_have_tasks_locked(const struct cgroup *cgroup, unsigned subtree_control)
{
	return !cgroup->parent || !subtree_control ||
	       (!(subtree_control & 1 << MEMORY) && !has_tasks_below_locked(cgroup));
}

const char *cgroup_type_locked(struct cgroup *cgroup)
{
	if (!is_valid_domain_locked(cgroup))
		return "domain invalid";
	return is_thread_root_locked(cgroup) ? "domain threaded" : "domain";
}

static long may_write_procs_locked(const struct cgroup *cgroup, const struct cred *cred)
{
	return inode_permission_by_mode(dir_of_locked(cgroup)->files[PROCS_FILE], cred, W_OK);
}

long cgroup_check_move_locked(const struct control_access *access, struct cgroup *from,
			      bool is_thread)
{
	struct cgroup *to = access->cgroup, *common = cgroup_common_ancestor(from, to);
	if (!common) // it would leave its container's limits
		return -ENOENT;
	TRY(may_write_procs_locked(common, access->opener));
	if (!cgroup_is_within(common, access->ns->root))
		return -ENOENT;
	if (!is_valid_domain_locked(to))
		return -EOPNOTSUPP;
	if (!may_have_tasks_locked(to, to->subtree_control))
		return -EBUSY;
	return is_thread && from != to ? -EOPNOTSUPP : 0;
}

long cgroup_for_child_locked(struct task *t, const struct file *file, bool is_thread,
			     struct cgroup **out)
{
	const struct cgroup_dir *dir = cgroup_dir_of(file->inode);
	if (!dir)
		return -EBADF;
	if (!dir->cgroup->dir)
		return -ENOENT;
	struct control_access access = { NULL, dir->cgroup, t, t->cred, t->ns->cgroup };
	TRY(may_write_procs_locked(dir->cgroup, t->cred));
	TRY(cgroup_check_move_locked(&access, t->process->cgroup, is_thread));
	*out = dir->cgroup;
	return 0;
}

static void process_follow_cpuset_locked(struct process *process)
{
	struct scheduling allowed;
	scheduling_init(&allowed);
	for (size_t i = 0; i < MACHINE_CPU_WORDS; i++)
		allowed.affinity[i] &= ~process->cgroup->barred_cpus[i];
	LIST_FOR_EACH(t, &process->threads, struct task, thread_node) {
		memcpy(t->scheduling.affinity, allowed.affinity, sizeof allowed.affinity);
		if (t->thread)
			IGNORE(guest_thread_set_affinity(t->thread, allowed.affinity,
							 machine.cpus));
	}
}

void cgroup_receive_locked(struct process *process, const struct cgroup *from)
{
	struct cgroup *to = process->cgroup;
	if (memcmp(from->barred_cpus, to->barred_cpus, sizeof to->barred_cpus) != 0)
		process_follow_cpuset_locked(process);
	CGROUP_FOR_EACH_UP(up, to)
		if (cgroup_update_frozen_locked(up))
			cgroup_attend_locked(up, clock_now());
}

static void give_files_locked(struct cgroup *cgroup, unsigned controllers, const struct cred *cred)
{
	for (size_t i = 0; i < CONTROL_FILES; i++) {
		if (!(controllers >> control_files[i].controller & 1))
			continue;
		struct inode *inode = dir_of_locked(cgroup)->files[i];
		GUARD(&inode->attr_lock);
		inode->attr.uid = cred->fsuid;
		inode->attr.gid = cred->fsgid;
	}
}

long cgroup_set_subtree_control_locked(struct cgroup *cgroup, unsigned wanted,
				       const struct cred *writer)
{
	unsigned gained = wanted & ~cgroup->subtree_control;
	unsigned lost = cgroup->subtree_control & ~wanted;
	if (gained & ~cgroup_controllers_locked(cgroup))
		return -ENOENT;
	TREE_FOR_EACH(child, &cgroup->children, struct cgroup, sibling_node)
		if (child->subtree_control & lost)
			return -EBUSY;
	if (gained && (!is_valid_domain_locked(cgroup) ||
		       (gained & 1 << MEMORY && is_thread_root_locked(cgroup))))
		return -EOPNOTSUPP;
	if (gained && has_own_tasks_locked(cgroup) && !may_have_tasks_locked(cgroup, wanted))
		return -EBUSY;
	cgroup->subtree_control = wanted;
	TREE_FOR_EACH(child, &cgroup->children, struct cgroup, sibling_node) {
		if (writer)
			give_files_locked(child, gained, writer);
		for (enum controller controller = 0; controller < CONTROLLERS; controller++)
			if (lost >> controller & 1)
				cgroup_reset_settings(child, controller);
		if (lost)
			cgroup_apply_settings_locked(child);
	}
	return 0;
}

// A cgroup whose cpuset.cpus names none that its parent has gets all of those.
static void update_cpuset_locked(struct cgroup *cgroup)
{
	const uint64_t *inherited = cgroup->parent->barred_cpus;
	uint64_t barred[MACHINE_CPU_WORDS];
	bool has_any = false;
	for (size_t i = 0; i < MACHINE_CPU_WORDS; i++)
		has_any |= (cgroup->cpus[i] & ~inherited[i]) != 0;
	for (size_t i = 0; i < MACHINE_CPU_WORDS; i++)
		barred[i] = inherited[i] | (has_any ? ~cgroup->cpus[i] : 0);
	if (memcmp(barred, cgroup->barred_cpus, sizeof barred) == 0)
		return;
	memcpy(cgroup->barred_cpus, barred, sizeof barred);
	LIST_FOR_EACH(process, &cgroup->processes, struct process, cgroup_node)
		process_follow_cpuset_locked(process);
	cgroup_attend_locked(cgroup, clock_now());
}

// As on Linux, a task that is stopped counts as frozen, and so does one that waits in vfork.
static bool all_are_still_locked(struct cgroup *top)
{
	int64_t moving = 0;
	CGROUP_FOR_EACH_PROCESS(process, top)
		LIST_FOR_EACH(t, &process->threads, struct task, thread_node) {
			moving += !t->stays_held && !t->signals.stopped && !t->trace.stop &&
				  !task_has_never_run(t);
			moving -= t->vfork_parent &&
				  cgroup_is_within(t->vfork_parent->process->cgroup, top);
		}
	return moving <= 0;
}

bool cgroup_update_frozen_locked(struct cgroup *cgroup)
{
	bool freezes = cgroup_is_freezing_locked(cgroup);
	bool is_frozen = freezes && all_are_still_locked(cgroup);
	if (is_frozen != cgroup->is_frozen)
		cgroup_note_change_locked(cgroup, CGROUP_EVENTS);
	cgroup->is_frozen = is_frozen;
	return freezes && !is_frozen;
}

void cgroup_update_holds_locked(struct cgroup *top)
{
	CGROUP_FOR_EACH_PROCESS(process, top)
		process_update_hold_locked(process);
}

void cgroup_apply_settings_locked(struct cgroup *top)
{
	int64_t now = clock_now();
	cgroup_update_holds_locked(top);
	CGROUP_FOR_EACH_DOWN(cgroup, top) {
		update_cpuset_locked(cgroup);
		if (cgroup_update_frozen_locked(cgroup))
			cgroup_attend_locked(cgroup, now);
	}
	dir_of_locked(top)->memory_due = now;
	cgroup_attend_locked(top, now);
}
