// What a task holds, in a snapshot: its memory, namespaces, directories and descriptors. Each is
// coded on the task's own thread, which alone may use its stub, and for which /proc answers.
#include "fs/vfs/snapshot.h"
#include "sentry/cgroup/cgroup.h"
#include "sentry/fd/fdtable.h"
#include "sentry/ipc/hooks.h"
#include "sentry/lifecycle/fork_server.h"
#include "sentry/lifecycle/lifecycle.h"
#include "sentry/mm/save.h"
#include "sentry/namespace/namespaces.h"
#include "sentry/namespace/save.h"
#include "sentry/published/published.h"
#include "sentry/snapshot/snapshot.h"
#include "sentry/task/freeze.h"
#include "sentry/task/save.h"
#include "sentry/uring/uring.h"

static long code_mm(struct snapshot *s, void **object, void *context)
{
	struct task *t = context;
	struct user_ns *user_ns = t->mm ? t->mm->user_ns : NULL;
	TRY(snapshot_object(s, &user_ns_kind, &user_ns, NULL));
	if (s->loading) {
		struct guest_thread *thread;
		TRY(fork_server_take(t->fork_server, &thread));
		TRY(guest_thread_attach(thread, &t->waiter));
		if (!(*object = mm_new(s->account, guest_thread_space(thread), user_ns)))
			return -ENOMEM;
		task_swap_mm(t, thread, mm_get(*object));
	}
	return mm_snapshot(s, MM_CALLER(t), cgroup_counts_memory_of(t->process));
}

static void put_mm(void *mm)
{
	mm_put(mm);
}

static const struct snapshot_kind mm_kind = { "memory", .code = code_mm, .put = put_mm };

static long clone_stub(struct task *t, void *out)
{
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	return guest_thread_clone(t->thread, true, out);
}

// Its stub is a clone of an earlier task's.
static long join_mm(struct snapshot *s, struct task *t, size_t index, struct mm *mm)
{
	struct task *earlier;
	do
		earlier = snapshot_nth(s, --index, &task_kind);
	while (!earlier || earlier->mm != mm);
	struct guest_thread *thread;
	TRY(task_call_frozen(earlier, clone_stub, &thread));
	TRY(guest_thread_attach(thread, &t->waiter));
	task_swap_mm(t, thread, mm_get(mm));
	return 0;
}

struct coding {
	struct snapshot *s;
	size_t index; // the task's
};

static long code_memory(struct task *t, void *argument)
{
	const struct coding *coding = argument;
	struct snapshot *s = coding->s;
	struct mm *mm = t->mm;
	TRY(snapshot_object(s, &mm_kind, &mm, t));
	if (!t->mm)
		TRY(join_mm(s, t, coding->index, mm));
	struct fpu *fpu = &t->frozen->fpu;
	TRY(snapshot_bytes(s, fpu, fpu_size()));
	return s->loading ? SNAP_CHECK(s, fpu_sanitise(fpu) == 0)
				    ?: guest_thread_set_fpu(t->thread, fpu)
			  : 0;
}

static long code_fdtable(struct snapshot *s, void **object, void *context)
{
	if (!(*object = *object ?: fdtable_new(s->account)))
		return -ENOMEM;
	return 0;
}

// Apart from the table, since /proc/PID/fdinfo needs the descriptors before it.
static long code_descriptors(struct snapshot *s, struct fdtable *table)
{
	for (int fd = -1;;) {
		fd = s->loading ? 0 : fd_next(table, fd + 1);
		TRY(SNAP(s, fd));
		if (fd < 0)
			return 0;
		bool close_on_exec = false;
		OWNED(file) held = s->loading ? NULL : fd_get_any(table, fd, &close_on_exec);
		struct file *file = held;
		TRY(SNAP(s, close_on_exec) ?: snapshot_file(s, &file));
		if (s->loading)
			TRY(fd_install_at(table, fd, file, close_on_exec));
		TRY(snapshot_locks(s, file, table));
	}
}

static void put_fdtable(void *table)
{
	fdtable_put(table);
}

static const struct snapshot_kind fdtable_kind = { "descriptors", .code = code_fdtable,
						   .put = put_fdtable };

static long code_places(struct task *t, void *argument)
{
	struct snapshot *s = ((struct coding *)argument)->s;
	struct namespaces *ns = t->ns;
	struct fs_context *fs = t->fs;
	TRY(snapshot_object(s, &namespaces_kind, &ns, NULL));
	const struct pid_ns *above = ns->pid_for_children;
	while (above && above != task_pid_ns(t))
		above = above->parent;
	TRY(SNAP_CHECK(s, above));
	if (s->loading)
		t->ns = namespaces_get(ns);
	TRY(snapshot_object(s, &fs_context_kind, &fs, NULL));
	if (s->loading)
		t->fs = fs_context_get(fs);
	return sem_undo_snapshot(s, t);
}

static long code_files(struct task *t, void *argument)
{
	struct snapshot *s = ((struct coding *)argument)->s;
	struct fdtable *table = t->fds;
	size_t count = s->object_count;
	TRY(snapshot_object(s, &fdtable_kind, &table, NULL));
	if (s->loading)
		t->fds = fdtable_get(table);
	TRY(s->object_count > count ? code_descriptors(s, table) : 0);
	return uring_task_snapshot(s, t);
}

static long quiesce(struct task *t, void *argument)
{
	task_quiesce(t);
	return 0;
}

static struct task *next_frozen(struct pid_ns *ns, const struct task *former)
{
	GUARD(&tasks_lock);
	struct task *t = task_from_locked(ns, former ? pid_number(former->pid, ns) + 1 : 0);
	while (t && !t->frozen)
		t = task_from_locked(ns, pid_number(t->pid, ns) + 1);
	return t;
}

void snapshot_catch_up(struct pid_ns *ns)
{
	for (struct task *t = NULL; (t = next_frozen(ns, t));)
		IGNORE(task_call_frozen(t, quiesce, NULL));
}

static long start_frozen(struct task *t)
{
	struct worker *worker;
	TRY(worker_claim(t, &worker));
	GUARD(&tasks_lock);
	task_ask_to_freeze_locked(t);
	worker_start(worker, t);
	return 0;
}

long snapshot_holdings(struct snapshot *s)
{
	static long (*const steps[])(struct task *, void *) = { code_places, code_memory,
								code_files };
	size_t count = s->object_count;
	for (size_t i = 0; s->loading && i < count; i++) {
		struct task *t = snapshot_nth(s, i, &task_kind);
		TRY(t && !t->exited && !t->is_idle ? start_frozen(t) : 0);
	}
	for (size_t step = 0; step < ARRAY_SIZE(steps); step++) {
		for (struct coding coding = { s }; coding.index < count; coding.index++) {
			struct task *t = snapshot_nth(s, coding.index, &task_kind);
			if (t && !t->exited && (!t->is_idle || steps[step] == code_places))
				TRY(t->is_idle ? code_places(t, &coding)
					       : task_call_frozen(t, steps[step], &coding));
		}
	}
	return 0;
}
