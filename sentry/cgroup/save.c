// Cgroups in a snapshot. A setting is saved as its file's text, and loaded by writing that.
#include "sentry/namespace/save.h"
#include "fs/vfs/snapshot.h"
#include "sentry/cgroup/internal.h"
#include "sentry/task/save.h"

// Far more than can be counted, and far from an overflow when all cgroups' are added.
#define COUNT_MAX (INT64_C(1) << 48)

static long code_attributes(struct snapshot *s, struct inode *inode)
{
	struct attr attr = inode->attr;
	TRY(snapshot_attr(s, &attr));
	TRY(SNAP_CHECK(s, (attr.mode & S_IFMT) == inode_type(inode)));
	attr.ino = inode->attr.ino;
	if (s->loading)
		inode->attr = attr;
	return 0;
}

static long code_setting(struct snapshot *s, const struct control_access *access)
{
	TEXT(text, &kernel_account);
	GUARD(&tasks_lock);
	if (!s->loading)
		access->file->show(access, &text);
	if (text.len)
		text.data[text.len - 1] = 0; // the newline
	const char *value = text.data;
	TRY(text.failed ? -ENOMEM : snapshot_string(s, &value, ABI_PAGE));
	if (!s->loading)
		return 0;
	text_append(&text, value, strlen(value) + 1);
	return text.failed ? -ENOMEM : SNAP_CHECK(s, access->file->store(access, text.data) == 0);
}

// They go by name, so that a later version may have more.
static long find_file(struct snapshot *s, const char *name)
{
	for (long i = 0; i < CONTROL_FILES; i++)
		if (strcmp(name, control_files[i].name) == 0)
			return i;
	return SNAP_CHECK(s, false);
}

static long code_files(struct snapshot *s, struct cgroup_dir *dir)
{
	for (size_t i = 0; TRY(snapshot_flag(s, i < CONTROL_FILES)); i++) {
		const char *name = s->loading ? NULL : control_files[i].name;
		TRY(snapshot_name(s, &name));
		i = (size_t)TRY(find_file(s, name));
		const struct control_file *file = &control_files[i];
		TRY(code_attributes(s, dir->files[i]));
		if (dir->parent && control_file_is_setting(file) &&
		    cgroup_has_file_locked(dir->cgroup, file))
			TRY(code_setting(s, &(struct control_access){ file, dir->cgroup }));
	}
	return 0;
}

static long code_controls(struct snapshot *s, struct cgroup_dir *dir)
{
	unsigned controllers = dir->cgroup->subtree_control;
	TRY(code_attributes(s, &dir->inode));
	TRY(code_files(s, dir));
	TRY(SNAP(s, controllers));
	GUARD(&tasks_lock);
	return SNAP_CHECK(s,
			  cgroup_set_subtree_control_locked(dir->cgroup, controllers, NULL) == 0);
}

static long code_dir_reference(struct snapshot *s, struct cgroup_dir **dir)
{
	struct inode *inode = s->loading ? NULL : &(*dir)->inode;
	TRY(snapshot_object(s, &cgroup_dir_kind, &inode, NULL));
	*dir = container_of(inode, struct cgroup_dir, inode);
	return 0;
}

// Any but the root. Its limits on descendants come with code_controls, after all are made.
static long code_dir(struct snapshot *s, void **object, void *context)
{
	struct cgroup_dir *dir = *object, *parent = dir ? dir->parent : NULL;
	const char *name = dir ? dir->name : NULL;
	bool is_linked = dir && dir->cgroup->dir;
	TRY(code_dir_reference(s, &parent));
	TRY(snapshot_name(s, &name));
	uint64_t id = dir ? dir->inode.attr.ino : 0;
	TRY(SNAP(s, is_linked, id));
	TRY(SNAP_CHECK(s, id < COUNT_MAX));
	if (!s->loading)
		return 0;
	long result = cgroup_dir_new(parent, name, &(struct new_inode){ S_IFDIR }, &dir);
	if (!result) {
		*object = dir;
		dir->inode.attr.ino = id;
		result = is_linked ? cgroup_dir_link(dir) : 0;
	}
	return result == -ENOMEM ? result : SNAP_CHECK(s, !result);
}

const struct snapshot_kind cgroup_dir_kind = { "cgroup", &inode_kind, code_dir };

// One that is open, and that no name leads to any more.
static long code_file(struct snapshot *s, void **object, void *context)
{
	const struct control_inode *control = *object;
	struct cgroup_dir *dir = control ? control->dir : NULL;
	const char *name = control ? control->file->name : NULL;
	TRY(code_dir_reference(s, &dir));
	TRY(snapshot_name(s, &name));
	size_t index = TRY(find_file(s, name));
	if (s->loading)
		*object = dir->files[index] ? inode_get(dir->files[index])
					    : control_inode_new(dir, index);
	return *object ? 0 : -ENOMEM;
}

const struct snapshot_kind cgroup_file_kind = { "cgroup-file", &inode_kind, code_file };

// On a load they are all in the root at first.
static long code_members(struct snapshot *s, struct cgroup *cgroup)
{
	for (const struct list_node *node = s->loading ? NULL : cgroup->processes.first;;
	     node = node ? node->next : NULL) {
		struct pid *pid = node ? ITEM_OF(node, struct process, cgroup_node)->pid : NULL;
		if (pid && pid->task->process->first_program) // a snapshot leaves it out
			continue;
		TRY(snapshot_optional(s, &pid_kind, &pid, NULL));
		if (!pid)
			return 0;
		GUARD(&tasks_lock);
		TRY(SNAP_CHECK(s, pid->task && !pid->task->is_idle));
		if (s->loading)
			process_set_cgroup_locked(pid->task->process, cgroup);
	}
}

static long code_counts(struct snapshot *s, struct cgroup *cgroup)
{
	GUARD(&tasks_lock);
	int64_t user_us = cgroup->other_user_ns / MICROSECOND;
	int64_t system_us = cgroup->other_system_ns / MICROSECOND;
	TRY(SNAP(s, user_us, system_us));
	TRY(SNAP_CHECK(s, MAX(user_us, system_us) < COUNT_MAX &&
				  MIN(user_us, system_us) > -COUNT_MAX));
	if (s->loading) {
		cgroup->other_user_ns = user_us * MICROSECOND;
		cgroup->other_system_ns = system_us * MICROSECOND;
	}
	for (size_t i = 0; i < CGROUP_COUNTERS; i++) {
		TRY(SNAP(s, cgroup->counters[i]));
		TRY(SNAP_CHECK(s, (uint64_t)cgroup->counters[i] < COUNT_MAX));
	}
	for (size_t i = 0; i < EVENT_FILES; i++)
		TRY(SNAP(s, cgroup->changes[i]));
	return SNAP(s, cgroup->unannounced, cgroup->is_frozen);
}

// The order of the steps keeps each from breaking a rule that held only when the guest took it.
long cgroup_tree_snapshot(struct snapshot *s, struct cgroup_ns *first)
{
	struct cgroup *root = first->root;
	TRY(snapshot_give(s, &cgroup_dir_kind, first->dir));
	TRY(snapshot_give(s, &cgroup_ns_kind, first));
	for (struct cgroup *at = root; at;) {
		at = s->loading ? root : cgroup_next_locked(at, root);
		struct inode *dir = at ? at->dir : NULL;
		TRY(snapshot_optional(s, &cgroup_dir_kind, &dir, NULL));
		at = dir ? at : NULL;
	}
	CGROUP_FOR_EACH_DOWN(cgroup, root) {
		TRY(code_controls(s, dir_of_locked(cgroup)));
		TRY(device_programs_snapshot(s, dir_of_locked(cgroup)));
	}
	CGROUP_FOR_EACH_DOWN(cgroup, root)
		TRY(code_members(s, cgroup));
	CGROUP_FOR_EACH_DOWN(cgroup, root)
		TRY(code_counts(s, cgroup));
	struct cgroupfs *fs = container_of(first->dir->fs, struct cgroupfs, fs);
	TRY(SNAP(s, fs->made));
	return SNAP_CHECK(s, fs->made < COUNT_MAX);
}
