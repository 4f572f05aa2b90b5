// kcmp: do two tasks share a kernel object?
#include <linux/kcmp.h>

#include "sentry/fd/fdtable.h"
#include "sentry/published/published.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"

// Gives the object's address, to compare and never to follow.
static long object_of_locked(const struct task *task, int type, uint64_t index, const void **out)
{
	const void *const objects[] = {
		[KCMP_VM] = task->mm,
		[KCMP_FILES] = task->fds,
		[KCMP_FS] = task->fs,
		[KCMP_SIGHAND] = task->process->signals.actions,
		[KCMP_IO] = NULL, // no task has an I/O context
		[KCMP_SYSVSEM] = READ_ONCE(task->sem_undo),
	};
	if (type < 0 || (size_t)type >= ARRAY_SIZE(objects))
		return type == KCMP_EPOLL_TFD ? -EOPNOTSUPP : -EINVAL;
	*out = objects[type];
	if (type != KCMP_FILE)
		return 0;
	if (!task->fds)
		return -EBADF;
	GUARD(&task->fds->lock);
	*out = fd_peek_locked(task->fds, (unsigned)index);
	return *out ? 0 : -EBADF;
}

long sys_kcmp(struct task *t, pid_t first, pid_t second, int type, uint64_t first_index,
	      uint64_t second_index)
{
	published_quiesce_all();
	GUARD(&tasks_lock);
	struct task *a = first ? task_find_locked(t, first) : NULL;
	struct task *b = second ? task_find_locked(t, second) : NULL;
	if (!a || !b)
		return -ESRCH;
	if (!task_may_inspect_locked(t, a, false) || !task_may_inspect_locked(t, b, false))
		return -EPERM;
	const void *left, *right;
	TRY(object_of_locked(a, type, first_index, &left));
	TRY(object_of_locked(b, type, second_index, &right));
	if (left == right)
		return 0;
	// The order is that of keyed hashes, which tells nothing about the Sentry's heap.
	return hash_bytes(&left, sizeof left, 0) < hash_bytes(&right, sizeof right, 0) ? 1 : 2;
}
