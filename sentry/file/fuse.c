// Tells fs/fuse of tasks.
#include "sentry/file/fuse.h"

#include "fs/fuse/fuse.h"
#include "sentry/task/fds.h"
#include "sentry/task/task.h"

static struct file *file_of(int fd)
{
	return fd_get(task_current()->fds, fd);
}

static const struct cred *identify(const void *pid_ns, pid_t *pid)
{
	const struct task *t = task_current();
	*pid = t ? pid_number(t->pid, pid_ns) : 0;
	return t ? t->cred : NULL;
}

static void *own_pid_ns_get(void)
{
	return pid_ns_get(task_pid_ns(task_current()));
}

static void any_pid_ns_put(void *pid_ns)
{
	pid_ns_put(pid_ns);
}

long fusefs_make(const struct mount_request *request, struct inode **root)
{
	static const struct fuse_tasks tasks = { file_of, identify, own_pid_ns_get,
						 any_pid_ns_put };
	return fuse_make(request, &tasks, root);
}
