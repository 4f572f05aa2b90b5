#include "sentry/task/fds.h"

#include "platform/shortcuts.h"

long fd_reserve(struct task *t, int lowest)
{
	return fdtable_reserve(t->fds, lowest, task_limit(t, RLIMIT_NOFILE));
}

void task_leave_mirror(struct task *t)
{
	if (!task_uses_mirror(t))
		return;
	guest_thread_answers(t->thread)->has_table = false;
	t->published.uses_mirror = false;
	mirror_leave(t->fds->mirror, &t->published.table_user);
}

struct mirror *task_mirror(struct task *t)
{
	GUARD(&tasks_lock);
	if (!t->fds && t->process->thread_count) // a zombie stands for its process
		t = LIST_FIRST_ITEM(&t->process->threads, struct task, thread_node);
	return t->fds && t->fds->mirror ? mirror_get(t->fds->mirror) : NULL;
}

void task_stop_mirror(struct task *t)
{
	OWNED(mirror) mirror = task_mirror(t);
	if (mirror)
		mirror_stop(mirror);
	if (t == task_current())
		task_leave_mirror(t);
}

long fdtable_unshare(struct task *t)
{
	if (t->fds->ref.count == 1)
		return 0;
	task_leave_mirror(t);
	OWNED(fdtable) table = fdtable_copy(t->account, t->fds);
	if (!table)
		return -ENOMEM;
	GUARD(&tasks_lock);
	SWAP(t->fds, table);
	return 0;
}

long fd_install_from(struct task *t, int lowest, struct file *file, bool close_on_exec)
{
	int fd = (int)TRY(fd_reserve(t, lowest));
	fd_commit(t->fds, fd, file, close_on_exec);
	return fd;
}

long fd_install(struct task *t, struct file *file, bool close_on_exec)
{
	return fd_install_from(t, 0, file, close_on_exec);
}
