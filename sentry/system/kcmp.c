// kcmp: do two tasks share a kernel object?
#include <linux/kcmp.h>

#include "sentry/fd/fdtable.h"
#include "sentry/poll/event_file.h"
#include "sentry/published/published.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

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
		return -EINVAL;
	*out = objects[type];
	if (type != KCMP_FILE)
		return 0;
	if (!task->fds)
		return -EBADF;
	GUARD(&task->fds->lock);
	*out = fd_peek_locked(task->fds, (unsigned)index);
	return *out ? 0 : -EBADF;
}

static long find_both_locked(struct task *t, pid_t first, pid_t second, struct task **a,
			     struct task **b)
{
	*a = first ? task_find_locked(t, first) : NULL;
	*b = second ? task_find_locked(t, second) : NULL;
	if (!*a || !*b)
		return -ESRCH;
	return task_may_inspect_locked(t, *a, false) && task_may_inspect_locked(t, *b, false)
		       ? 0
		       : -EPERM;
}

// An epoll instance is locked before tasks_lock, so its item is looked up after that is dropped.
static long epoll_item_of(struct task *t, struct fdtable *fds, gaddr slot_at, const void **out)
{
	struct kcmp_epoll_slot slot;
	TRY(copy_in(t, &slot, slot_at, sizeof slot));
	OWNED(file) instance = fds ? fd_get(fds, (int)slot.efd) : NULL;
	return instance ? epoll_find_watched(instance, (int)slot.tfd, slot.toff, out) : -EBADF;
}

long sys_kcmp(struct task *t, pid_t first, pid_t second, int type, uint64_t first_index,
	      uint64_t second_index)
{
	published_quiesce_all();
	const void *left, *right = NULL;
	OWNED(fdtable) fds = NULL;
	{
		GUARD(&tasks_lock);
		struct task *a, *b;
		TRY(find_both_locked(t, first, second, &a, &b));
		TRY(object_of_locked(a, type == KCMP_EPOLL_TFD ? KCMP_FILE : type, first_index,
				     &left));
		if (type != KCMP_EPOLL_TFD)
			TRY(object_of_locked(b, type, second_index, &right));
		else if (b->fds)
			fds = fdtable_get(b->fds);
	}
	if (type == KCMP_EPOLL_TFD)
		TRY(epoll_item_of(t, fds, gaddr_of(second_index), &right));
	if (left == right)
		return 0;
	// The order is that of keyed hashes, which tells nothing about the Sentry's heap.
	return hash_bytes(&left, sizeof left, 0) < hash_bytes(&right, sizeof right, 0) ? 1 : 2;
}
