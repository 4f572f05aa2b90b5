// /proc/PID and /proc/PID/task/TID.
#include <limits.h>
#include <linux/oom.h>
#include <string.h>

#include "sentry/fd/fdtable.h"
#include "sentry/mm/mm.h"
#include "sentry/mm/resident.h"
#include "sentry/namespace/cgroup.h"
#include "sentry/namespace/handle.h"
#include "sentry/namespace/namespaces.h"
#include "sentry/namespace/user.h"
#include "sentry/proc/tables.h"
#include "sentry/published/published.h"
#include "sentry/time/timers.h"

enum { OOM_ADJUSTMENT_MAX = 1000 };

static long jump_to_executable(const struct proc_view *view, struct path *out)
{
	OWNED(mm) mm = proc_mm_of(view);
	if (!mm)
		return -ENOENT;
	GUARD(&mm->lock);
	if (!mm->executable)
		return -ENOENT;
	*out = path_get(&mm->executable->path);
	return 0;
}

static long jump_to_cwd(const struct proc_view *view, struct path *out)
{
	GUARD(&tasks_lock);
	TRY(proc_check_access_locked(view));
	if (!view->task->fs)
		return -ENOENT;
	*out = fs_context_cwd(view->task->fs);
	return 0;
}

static long jump_to_root(const struct proc_view *view, struct path *out)
{
	GUARD(&tasks_lock);
	TRY(proc_check_access_locked(view));
	if (!view->task->fs)
		return -ENOENT;
	*out = fs_context_root(view->task->fs);
	return 0;
}

static struct file *file_at(const struct proc_view *view, long fd, bool *close_on_exec)
{
	task_quiesce(view->task);
	GUARD(&tasks_lock);
	struct fdtable *fds = view->task->fds;
	return fds && proc_check_access_locked(view) == 0 ? fd_get_held(fds, (int)fd, close_on_exec)
							  : NULL;
}

static long next_descriptor(const struct proc_view *directory, long from)
{
	GUARD(&tasks_lock);
	return directory->task->fds ? fd_next(directory->task->fds, (int)from) : -1;
}

// Holds no reference, since a lookup may not release a file.
static long descriptor_link_mode(const struct proc_view *directory, long fd)
{
	GUARD(&tasks_lock);
	struct fdtable *table = directory->task->fds;
	if (!table)
		return -ENOENT;
	GUARD(&table->lock);
	if (fd_is_stubs_locked(table, fd))
		return S_IRUSR | S_IXUSR;
	const struct file *file = fd_peek_locked(table, fd);
	if (!file)
		return -ENOENT;
	return (file->readable ? S_IRUSR | S_IXUSR : 0) | (file->writable ? S_IWUSR | S_IXUSR : 0);
}

static long jump_to_descriptor(const struct proc_view *view, struct path *out)
{
	OWNED(file) file = file_at(view, view->number, NULL);
	if (!file)
		return -ENOENT;
	*out = path_get(&file->path);
	return 0;
}

static long show_descriptor(const struct proc_view *view, struct text *out)
{
	bool close_on_exec;
	OWNED(file) file = file_at(view, view->number, &close_on_exec);
	if (!file)
		return -ENOENT;
	text_printf(out, "pos:\t%ld\nflags:\t0%o\nmnt_id:\t%d\nino:\t%lu\n", READ_ONCE(file->pos),
		    file->flags | (close_on_exec ? O_CLOEXEC : 0), file->path.mount->id,
		    file->inode->attr.ino);
	if (file->ops && file->ops->show_fdinfo)
		file->ops->show_fdinfo(file, out);
	return 0;
}

static const struct proc_series descriptor_links = {
	&(const struct proc_entry)PROC_LINK("", .inspects = true, .jump = jump_to_descriptor),
	next_descriptor,
	descriptor_link_mode,
};

static const struct proc_series descriptor_texts = {
	&(const struct proc_entry)PROC_FILE("", 0444, show_descriptor, .inspects = true),
	next_descriptor,
};

static long show_mounts(const struct proc_view *view, struct text *out)
{
	OWNED(namespaces) ns = NULL;
	OWNED(fs_context) fs = NULL;
	{
		GUARD(&tasks_lock);
		if (!view->task->ns || !view->task->fs)
			return -EINVAL;
		ns = namespaces_get(view->task->ns);
		fs = fs_context_get(view->task->fs);
	}
	mount_ns_show(ns->mount, fs, view->entry->argument, out);
	return 0;
}

static long show_comm(const struct proc_view *view, struct text *out)
{
	GUARD(&tasks_lock);
	text_printf(out, "%s\n", view->task->name);
	return 0;
}

static long store_comm(const struct proc_view *view, const char *text)
{
	if (view->task->process != view->reader->process)
		return -EINVAL;
	GUARD(&tasks_lock);
	strncpy(view->task->name, text, TASK_NAME_SIZE - 1);
	return 0;
}

static long show_children(const struct proc_view *view, struct text *out)
{
	GUARD(&tasks_lock);
	LIST_FOR_EACH(child, &view->task->children, struct process, thread_sibling_node)
		text_printf(out, "%d ", pid_number(child->pid, view->ns));
	return 0;
}

static long show_personality(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%08x\n", READ_ONCE(view->task->personality));
	return 0;
}

static long show_timer_slack(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%lu\n", READ_ONCE(view->task->timer_slack_ns));
	return 0;
}

static long store_timer_slack(const struct proc_view *view, const char *text)
{
	struct task *task = view->task;
	long slack;
	TRY(proc_parse_number(text, &slack));
	if (slack < 0)
		return -EINVAL;
	GUARD(&tasks_lock);
	if (task != view->reader &&
	    !cred_capable_in(view->reader->cred, task_real_cred_locked(task)->user_ns,
			     CAP_SYS_NICE))
		return -EPERM;
	WRITE_ONCE(task->timer_slack_ns,
		   (uint64_t)slack ?: task->inherited_timer_slack_ns ?: DEFAULT_TIMER_SLACK_NS);
	return 0;
}

static long show_oom_adjustment(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%d\n", READ_ONCE(view->task->process->oom_score_adj));
	return 0;
}

// Linux's scale, on which all of the memory weighs as much as the largest adjustment.
static long show_oom_score(const struct proc_view *view, struct text *out)
{
	OWNED(mm) mm = proc_mm_of(view);
	int64_t adjustment = READ_ONCE(view->task->process->oom_score_adj), score = 0;
	if (mm && adjustment != -OOM_ADJUSTMENT_MAX) {
		struct gofer_resident r = resident_of(mm);
		uint64_t total = machine_memory_within(limits_of(view->reader));
		uint64_t share = (r.anonymous + r.file + r.shared + r.swapped) *
				 OOM_ADJUSTMENT_MAX / MAX(total, 1UL);
		score = (OOM_ADJUSTMENT_MAX + adjustment + (int64_t)share) * 2 / 3;
	}
	text_printf(out, "%ld\n", score);
	return 0;
}

static long set_oom_adjustment(const struct proc_view *view, long value)
{
	if (value < -OOM_ADJUSTMENT_MAX || value > OOM_ADJUSTMENT_MAX)
		return -EINVAL;
	GUARD(&tasks_lock);
	int *adjustment = &view->task->process->oom_score_adj;
	if (value < MIN(*adjustment, 0) && !cred_capable(view->reader->cred, CAP_SYS_RESOURCE))
		return -EACCES;
	*adjustment = (int)value;
	return 0;
}

static long store_oom_adjustment(const struct proc_view *view, const char *text)
{
	long value;
	TRY(proc_parse_number(text, &value));
	return set_oom_adjustment(view, value);
}

// The same, on the scale of old kernels.
static long show_old_oom_adjustment(const struct proc_view *view, struct text *out)
{
	int value = READ_ONCE(view->task->process->oom_score_adj);
	text_printf(out, "%d\n", MIN(value * -OOM_DISABLE / OOM_ADJUSTMENT_MAX, OOM_ADJUST_MAX));
	return 0;
}

static long store_old_oom_adjustment(const struct proc_view *view, const char *text)
{
	long value;
	TRY(proc_parse_number(text, &value));
	if (value < OOM_DISABLE || value > OOM_ADJUST_MAX)
		return -EINVAL;
	return set_oom_adjustment(view, value == OOM_ADJUST_MAX
						? OOM_ADJUSTMENT_MAX
						: value * OOM_ADJUSTMENT_MAX / -OOM_DISABLE);
}

static long show_login_uid(const struct proc_view *view, struct text *out)
{
	GUARD(&tasks_lock);
	const struct task *task = view->task;
	text_printf(out, "%u",
		    task->login_session ? cred_show_uid(view->opener, task->login_uid) : ID_NONE);
	return 0;
}

static long show_login_session(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%u", READ_ONCE(view->task->login_session) ?: UINT_MAX);
	return 0;
}

// Anyone may set it once. Each login begins a session.
static long store_login_uid(const struct proc_view *view, const char *text)
{
	static unsigned last_session; // under tasks_lock
	struct task *t = view->reader;
	long given;
	TRY(view->task == t ? proc_parse_number(text, &given) : -EPERM);
	uid_t uid = id_to_global(&view->opener->user_ns->uids, (uid_t)given);
	if (given < 0 || given > ID_NONE || (uid == ID_NONE && given != ID_NONE))
		return -EINVAL;
	if (t->login_session && !cred_capable(t->cred, CAP_AUDIT_CONTROL))
		return -EPERM;
	GUARD(&tasks_lock);
	if (!last_session) // a snapshot may have brought some
		TASK_FOR_EACH_LOCKED(other, pid_ns_first(t))
			last_session = MAX(last_session, other->login_session);
	t->login_uid = uid;
	t->login_session = uid == ID_NONE ? 0 : (++last_session ?: ++last_session);
	return 0;
}

static long show_timers(const struct proc_view *view, struct text *out)
{
	posix_timers_show(view->task->process, view->ns, out);
	return 0;
}

static struct user_ns *user_ns_of(const struct task *task)
{
	GUARD(&tasks_lock);
	return user_ns_get(task_real_cred_locked(task)->user_ns);
}

static long show_id_map(const struct proc_view *view, struct text *out)
{
	OWNED(user_ns) ns = user_ns_of(view->task);
	id_map_show(ns, view->entry->argument, view->opener, out);
	return 0;
}

static long store_id_map(const struct proc_view *view, const char *text)
{
	OWNED(user_ns) ns = user_ns_of(view->task);
	return id_map_write(view->reader, view->opener, ns, view->entry->argument, text);
}

static long show_setgroups(const struct proc_view *view, struct text *out)
{
	OWNED(user_ns) ns = user_ns_of(view->task);
	text_printf(out, ns->denies_setgroups ? "deny\n" : "allow\n");
	return 0;
}

static bool is_word(const char *text, const char *word)
{
	size_t len = strlen(word);
	return strncmp(text, word, len) == 0 && !text[len + strspn(text + len, " \t\n")];
}

static long store_setgroups(const struct proc_view *view, const char *text)
{
	OWNED(user_ns) ns = user_ns_of(view->task);
	if (!cred_capable_in(view->opener, ns, CAP_SYS_ADMIN))
		return -EACCES;
	if (!is_word(text, "allow") && !is_word(text, "deny"))
		return -EINVAL;
	return user_ns_allow_setgroups(ns, is_word(text, "allow"));
}

static long show_cgroup(const struct proc_view *view, struct text *out)
{
	GUARD(&tasks_lock);
	text_printf(out, "0::");
	cgroup_show_path(view->task->process->cgroup, view->reader->ns->cgroup->root, out);
	text_printf(out, "\n");
	return 0;
}

static long show_namespace(const struct proc_view *view, struct text *out)
{
	return ns_handle_name(view->task, view->entry->argument, out);
}

static long jump_to_namespace(const struct proc_view *view, struct path *out)
{
	return ns_handle_path(view->reader->account, view->task, view->entry->argument, out);
}

#define NAMESPACE(name, kind)                                                         \
	PROC_LINK(name, .inspects = true, .argument = (kind), .show = show_namespace, \
		  .jump = jump_to_namespace)

static const struct proc_entry namespace_entries[] = {
	NAMESPACE("cgroup", NS_CGROUP),
	NAMESPACE("ipc", NS_IPC),
	NAMESPACE("mnt", NS_MOUNT),
	NAMESPACE("net", NS_NET),
	NAMESPACE("pid", NS_PID),
	NAMESPACE("pid_for_children", NS_PID_FOR_CHILDREN),
	NAMESPACE("user", NS_USER),
	NAMESPACE("uts", NS_UTS),
	PROC_END,
};

// No security module gives labels, so each read or write is refused.
#define LABEL(name) PROC_ENTRY(name, S_IFREG | 0666)

static const struct proc_entry task_entries[] = {
	PROC_DIR("attr", LABEL("current"), LABEL("exec"), LABEL("fscreate"), LABEL("keycreate"),
		 PROC_ENTRY("prev", S_IFREG | 0444), LABEL("sockcreate")),
	PROC_FILE("auxv", 0400, proc_show_auxv, .inspects = true, .seeks_by_size = true),
	PROC_FILE("cgroup", 0444, show_cgroup),
	{ "clear_refs", S_IFREG | 0200, .store = proc_clear_refs },
	PROC_FILE("cmdline", 0444, proc_show_cmdline, .seeks_by_size = true),
	PROC_FILE("comm", 0644, show_comm, .store = store_comm),
	PROC_TEXT("cpuset", "/"),
	PROC_LINK("cwd", .inspects = true, .jump = jump_to_cwd),
	PROC_FILE("environ", 0400, proc_show_environ, .inspects = true, .seeks_by_size = true),
	PROC_LINK("exe", .inspects = true, .jump = jump_to_executable),
	{ "fd", S_IFDIR | 0500, .series = &descriptor_links },
	PROC_DIR_OF("fdinfo", .inspects = true, .series = &descriptor_texts),
	PROC_FILE("gid_map", 0644, show_id_map, .store = store_id_map, .argument = GID_MAP),
	PROC_FILE("io", 0400, proc_show_io, .inspects = true),
	PROC_FILE("limits", 0444, proc_show_limits),
	PROC_FILE("loginuid", 0644, show_login_uid, .store = store_login_uid,
		  .seeks_by_size = true),
	PROC_FILE("maps", 0444, proc_show_maps, .inspects = true, .ioctl = proc_query_maps),
	{ "mem", S_IFREG | 0600, .open = proc_open_mem },
	PROC_FILE("mountinfo", 0444, show_mounts, .follows_mounts = true,
		  .argument = MOUNT_FORMAT_MOUNTINFO),
	PROC_FILE("mounts", 0444, show_mounts, .follows_mounts = true,
		  .argument = MOUNT_FORMAT_MOUNTS),
	PROC_DIR_OF("net", .children = proc_net_tables),
	{ "ns", S_IFDIR | 0511, .children = namespace_entries },
	PROC_FILE("numa_maps", 0444, proc_show_numa_maps, .inspects = true),
	PROC_FILE("oom_adj", 0644, show_old_oom_adjustment, .store = store_old_oom_adjustment,
		  .seeks_by_size = true),
	PROC_FILE("oom_score", 0444, show_oom_score),
	PROC_FILE("oom_score_adj", 0644, show_oom_adjustment, .store = store_oom_adjustment,
		  .seeks_by_size = true),
	{ "pagemap", S_IFREG | 0400, .inspects = true, .pread = proc_read_pagemap },
	PROC_FILE("personality", 0400, show_personality, .inspects = true),
	PROC_LINK("root", .inspects = true, .jump = jump_to_root),
	PROC_FILE("sched", 0444, proc_show_sched),
	PROC_FILE("schedstat", 0444, proc_show_schedstat),
	PROC_FILE("sessionid", 0444, show_login_session, .seeks_by_size = true),
	PROC_FILE("setgroups", 0644, show_setgroups, .store = store_setgroups),
	PROC_FILE("smaps", 0444, proc_show_smaps, .inspects = true),
	PROC_FILE("smaps_rollup", 0444, proc_show_smaps_rollup, .inspects = true),
	PROC_FILE("stack", 0400, proc_show_stack, .inspects = true),
	PROC_FILE("stat", 0444, proc_show_stat),
	PROC_FILE("statm", 0444, proc_show_statm),
	PROC_FILE("status", 0444, proc_show_status),
	PROC_FILE("syscall", 0400, proc_show_syscall, .inspects = true),
	PROC_FILE("uid_map", 0644, show_id_map, .store = store_id_map, .argument = UID_MAP),
	PROC_FILE("wchan", 0444, proc_show_wchan),
	PROC_END,
};

static long next_thread(const struct proc_view *directory, long from)
{
	GUARD(&tasks_lock);
	const struct process *process = directory->task->process;
	long leader = pid_number(process->pid, directory->ns);
	long lowest = leader >= from ? leader : -1;
	LIST_FOR_EACH(thread, &process->threads, struct task, thread_node) {
		long number = pid_number(thread->pid, directory->ns);
		if (number >= from && (lowest < 0 || number < lowest))
			lowest = number;
	}
	return lowest;
}

static long next_process(const struct proc_view *directory, long from)
{
	GUARD(&tasks_lock);
	for (struct task *task; (task = task_from_locked(directory->ns, (pid_t)from)); from++) {
		from = pid_number(task->pid, directory->ns);
		if (task->pid == task->process->pid &&
		    !proc_hides_locked(directory, task, HIDE_DIRECTORIES))
			return from;
	}
	return -1;
}

// Any thread has a directory in /proc, though only leaders are listed.
static long task_directory_mode(const struct proc_view *directory, long number)
{
	GUARD(&tasks_lock);
	const struct pid *pid = pid_find_locked(directory->ns, (pid_t)number);
	return pid && pid->task && !proc_hides_locked(directory, pid->task, HIDE_DIRECTORIES)
		       ? 0555
		       : -ENOENT;
}

static const struct proc_entry only_thread_entries[] = {
	PROC_FILE("children", 0444, show_children),
	PROC_END,
};

static const struct proc_series threads = {
	&(const struct proc_entry)PROC_DIR_OF("", .children = task_entries,
					      .more_children = only_thread_entries),
	next_thread,
	task_directory_mode,
	SERIES_OF_THREADS,
};

static const struct proc_entry only_process_entries[] = {
	PROC_FILE("coredump_filter", 0644, proc_show_dump_filter, .store = proc_store_dump_filter),
	{ "map_files", S_IFDIR | 0500, .inspects = true, .series = &proc_mapped_files },
	PROC_FILE("mountstats", 0400, show_mounts, .argument = MOUNT_FORMAT_MOUNTSTATS),
	PROC_DIR_OF("task", .series = &threads),
	PROC_FILE("timers", 0444, show_timers, .inspects = true),
	PROC_FILE("timerslack_ns", 0666, show_timer_slack, .store = store_timer_slack),
	PROC_END,
};

const struct proc_series proc_processes = {
	&(const struct proc_entry)PROC_DIR_OF("", .children = task_entries,
					      .more_children = only_process_entries),
	next_process,
	task_directory_mode,
	SERIES_OF_PROCESSES,
};
