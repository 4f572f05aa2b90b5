// madvise, for the caller and for other processes.

#include "sentry/mm/map.h"
#include "sentry/mman/target.h"
#include "sentry/poll/pidfd.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/sleep.h"
#include "sentry/uaccess/copy.h"

// The host is not told of the last two: they would evict pages that others use.
static bool is_hint(int advice)
{
	return advice == MADV_WILLNEED || advice == MADV_COLD || advice == MADV_PAGEOUT;
}

static bool is_known(int advice)
{
	switch (advice) {
	case MADV_NORMAL:
	case MADV_RANDOM:
	case MADV_SEQUENTIAL:
	case MADV_DONTNEED:
	case MADV_DONTNEED_LOCKED:
	case MADV_FREE:
	case MADV_REMOVE:
	case MADV_DONTFORK:
	case MADV_DOFORK:
	case MADV_WIPEONFORK:
	case MADV_KEEPONFORK:
	case MADV_HUGEPAGE:
	case MADV_NOHUGEPAGE:
	case MADV_DONTDUMP:
	case MADV_DODUMP:
	case MADV_MERGEABLE:
	case MADV_UNMERGEABLE:
	case ABI_MADV_GUARD_INSTALL:
	case ABI_MADV_GUARD_REMOVE:
	case MADV_POPULATE_READ:
	case MADV_POPULATE_WRITE:
		return true;
	default:
		return is_hint(advice);
	}
}

// `mm` is the caller's, unless the advice is a hint.
static long advise(struct task *t, struct mm *mm, gaddr address, size_t len, int advice)
{
	long end = range_end(address, len);
	if (!is_known(advice) || end < 0)
		return -EINVAL;
	if (is_hint(advice))
		return mm_hint(mm, address.raw, (uint64_t)end, advice);
	MMAP_LOCK_GUARD(locked);
	TRY(mmap_lock_killable(MM_CALLER(t), &locked));
	TRY(mm_advise(MM_CALLER(t), address.raw, (uint64_t)end, advice));
	mm_remember_around(mm, address.raw);
	mm_delegate(MM_CALLER(t));
	return 0;
}

long sys_madvise(struct task *t, gaddr address, size_t len, int advice)
{
	return advise(t, t->mm, address, len, advice);
}

long sys_process_madvise(struct task *t, int pidfd, gaddr array, size_t count, int advice,
			 unsigned flags)
{
	if (flags)
		return -EINVAL;
	GUEST_IOVECS(ranges);
	TRY(guest_iovecs_fetch(t, array, count, &ranges));
	OWNED(pid) pid = NULL;
	TRY(pidfd_get_pid(t, pidfd, &pid));
	OWNED(mm) mm = NULL;
	long found = mm_of_pid(t, pid, true, &mm);
	TRY(found == -EPERM ? -EACCES : found);
	if (mm != t->mm && !is_hint(advice))
		return -EINVAL;
	if (mm != t->mm && !cred_capable(t->cred, CAP_SYS_NICE))
		return -EPERM;
	long done = 0;
	for (const struct span *range = ranges.buf.spans; count--; done += (long)range++->len) {
		long result = range->len
				      ? advise(t, mm, gaddr_of(range->address), range->len, advice)
				      : 0;
		if (result < 0)
			return done ?: result;
	}
	return done;
}

// A process that was killed frees its memory by itself, so this only waits for that.
long sys_process_mrelease(struct task *t, int pidfd, unsigned flags)
{
	if (flags)
		return -EINVAL;
	OWNED(pid) pid = NULL;
	TRY(pidfd_get_pid(t, pidfd, &pid));
	WAITING_ON(&pid->exited, WAIT_ANY_EVENT);
	GUARD(&tasks_lock);
	if (!pid->task || pid->task->process->zombie)
		return -ESRCH;
	if (!pid->task->process->exiting)
		return -EINVAL;
	// Its tracer may hold it for ever.
	int64_t deadline = deadline_after(SECOND);
	TASK_SLEEP_WHILE_LOCKED(pid->task && pid->task->process->thread_count, deadline);
	return pid->task && pid->task->process->thread_count ? -EAGAIN : 0;
}
