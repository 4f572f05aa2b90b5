#include "sentry/snapshot/snapshot.h"

#include "base/log.h"
#include "base/snapshot_store.h"
#include "fs/pipe/pipe.h"
#include "fs/vfs/snapshot.h"
#include "sentry/cgroup/cgroup.h"
#include "sentry/keys/keys.h"
#include "sentry/namespace/save.h"
#include "sentry/notify/inotify.h"
#include "sentry/notify/sigio.h"
#include "sentry/system/core_pattern.h"
#include "sentry/system/priority.h"
#include "sentry/task/freeze.h"
#include "sentry/task/save.h"
#include "sentry/task/signal.h"
#include "sentry/tty/tty.h"

// Programs ask once what the CPU can do, and size their buffers by its registers.
static long code_cpu(struct snapshot *s)
{
	uint64_t features = cpu_features(), registers = fpu_features();
	TRY(SNAP(s, features, registers));
	uint64_t missing = features & ~cpu_features();
	if (missing)
		return snapshot_refuse(s, "it was made on a CPU with %s, which this one lacks",
				       cpu_feature_name(__builtin_ctzl(missing)));
	if (registers != fpu_features())
		return snapshot_refuse(s, "it was made on a CPU with other vector registers");
	return 0;
}

// What any file may have, whatever its kind.
static long code_owners_and_locks(struct snapshot *s)
{
	for (size_t i = 0; i < s->object_count; i++) {
		struct file *file = snapshot_nth(s, i, &file_kind);
		if (!file || !TRY(snapshot_flag(s, file->owner || file->inode->locks)))
			continue;
		TRY(sigio_snapshot(s, file));
		TRY(file->owner ? directory_notify_snapshot(s, file) : 0);
		TRY(snapshot_locks(s, file, file));
	}
	return 0;
}

// After the pseudoterminals, which must have the numbers that they had.
static long code_host_terminal(struct snapshot *s, struct sandbox_parts *parts)
{
	if (!TRY(snapshot_flag(s, parts->terminal)))
		return 0;
	if (s->loading && parts->adopt_terminal) {
		TRY(parts->adopt_terminal(parts));
		if (!parts->terminal)
			return snapshot_refuse(s,
					       "its command had a terminal, so it needs one now");
		memcpy(s->stdio, parts->stdio, sizeof s->stdio);
	}
	s->terminal = parts->terminal;
	return host_terminal_snapshot(s);
}

// Only once all stubs are there, since a clone could not rise above the thread that it came from.
static void apply_scheduling(struct pid_ns *ns)
{
	GUARD(&tasks_lock);
	TASK_FOR_EACH_LOCKED(t, ns)
		scheduling_apply_locked(t);
}

static long code_sandbox(struct snapshot *s, struct sandbox_parts *parts)
{
	TRY(code_cpu(s));
	TRY(snapshot_give(s, &user_ns_kind, user_ns_first()));
	TRY(snapshot_give(s, &user_ns_kind, parts->users));
	TRY(snapshot_give_namespaces(s, parts->ns));
	TRY(SNAP(s, futex_waitv_was_used, pipe_max_size));
	if (s->version >= 2)
		TRY(core_pattern_snapshot(s));
	TRY(snapshot_given_filesystems(s));
	TRY(code_host_terminal(s, parts));
	TRY(snapshot_processes(s, parts));
	TRY(s->version >= 2 ? cgroup_tree_snapshot(s, parts->ns->cgroup) : 0);
	TRY(snapshot_holdings(s));
	if (s->loading)
		apply_scheduling(parts->ns->pid_for_children);
	TRY(keys_snapshot(s, &task_kind));
	TRY(snapshot_finish(s));
	TRY(code_owners_and_locks(s));
	return snapshot_anonymous_numbers(s);
}

// The host may kill a stub at any time, and the runtime a process.
static long check_all_live(struct snapshot *s)
{
	GUARD(&tasks_lock);
	for (size_t i = 0; i < s->object_count; i++) {
		const struct task *t = snapshot_nth(s, i, &task_kind);
		if (t && !t->exited && !t->is_idle && t->waiter.killed)
			return snapshot_refuse(s, "%s was killed meanwhile", t->name);
	}
	return 0;
}

static long freeze(struct snapshot *s, struct pid_ns *ns, bool *must_thaw)
{
	OWNED(task) stubborn = NULL;
	long result = tasks_freeze(ns, &stubborn);
	*must_thaw = result != -EBUSY;
	if (result == -EBUSY)
		return snapshot_refuse(s, "another snapshot of it is being made");
	GUARD(&tasks_lock);
	if (stubborn)
		return snapshot_refuse(
			s, "%s (pid %d) %s", stubborn->name, pid_number(stubborn->pid, ns),
			stubborn->trace.tracer	 ? "is being traced"
			: stubborn->vfork_parent ? "is a child of vfork that does not exec"
						 : "does not stop");
	return result ? snapshot_refuse(s, "files are being copied to or from it") : 0;
}

static long run(struct snapshot *s, struct sandbox_parts *parts, hostfd socket, bool *must_thaw)
{
	s->account = parts->account;
	s->has_command = parts->main;
	s->kinds = snapshot_kinds;
	s->first_mounts = parts->ns->mount;
	s->first_cgroups = parts->ns->cgroup;
	memcpy(s->stdio, parts->stdio, sizeof s->stdio);
	TRY(snapshot_store_open(s, socket));
	TRY(freeze(s, parts->ns->pid_for_children, must_thaw));
	snapshot_catch_up(parts->ns->pid_for_children);
	sigio_flush();
	TRY(code_sandbox(s, parts));
	TRY(check_all_live(s));
	return snapshot_store_commit(s);
}

static long explain(const struct snapshot *s, long result)
{
	const char *what = s->loading ? "cannot restore the snapshot" : "cannot save the sandbox";
	if (result < 0 && *s->reason)
		log_error("%s: %s", what, s->reason);
	else if (result == -ENOMEM || result == -ENOSPC)
		log_error("%s: it needs more memory or disk than the sandbox may have", what);
	else if (result != -ECANCELED) // the runtime has said why
		log_failure(result, "%s", what);
	return result;
}

long sandbox_save(struct sandbox_parts *parts, hostfd socket)
{
	struct snapshot s = { .loading = false };
	bool must_thaw = false;
	long result = run(&s, parts, socket, &must_thaw);
	snapshot_store_close(&s);
	snapshot_free(&s);
	if (must_thaw && result <= 0)
		tasks_thaw();
	return explain(&s, result);
}

long sandbox_restore(struct sandbox_parts *parts, hostfd socket)
{
	struct snapshot s = { .loading = true };
	TRY(explain(&s, run(&s, parts, socket, &(bool){ false })));
	snapshot_free(&s);
	snapshot_store_close(&s);
	return 0;
}
