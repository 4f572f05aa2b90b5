// pipe and pipe2.
#include "fs/pipe/pipe.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

long sys_pipe2(struct task *t, gaddr out, unsigned flags)
{
	if (flags & ~(O_CLOEXEC | O_NONBLOCK | O_DIRECT | O_EXCL))
		return -EINVAL;
	if (flags & O_EXCL) // O_NOTIFICATION_PIPE
		return -ENOPKG;
	OWNED(file) reader = NULL;
	OWNED(file) writer = NULL;
	TRY(pipe_new(t->account, t->cred, (int)(flags & ~O_CLOEXEC), &reader, &writer));
	int fds[2];
	fds[0] = (int)TRY(fd_reserve(t, 0));
	fds[1] = (int)fd_reserve(t, 0);
	long result = fds[1] < 0 ? fds[1] : copy_out(t, out, fds, sizeof fds);
	fd_commit(t->fds, fds[0], result ? NULL : reader, flags & O_CLOEXEC);
	if (fds[1] >= 0)
		fd_commit(t->fds, fds[1], result ? NULL : writer, flags & O_CLOEXEC);
	return result;
}

long sys_pipe(struct task *t, gaddr out)
{
	return sys_pipe2(t, out, 0);
}
