#include "sentry/task/fds.h"

long fd_reserve(struct task *t, int lowest)
{
	return fdtable_reserve(t->fds, lowest, task_limit(t, RLIMIT_NOFILE));
}

long fdtable_unshare(struct task *t)
{
	if (t->fds->ref.count == 1)
		return 0;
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
