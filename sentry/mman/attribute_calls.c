// The calls that act on mappings where they are.
#include <string.h>

#include "sentry/mm/map.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

#define PROT_SEM 8

long sys_mprotect(struct task *t, gaddr address, size_t len, unsigned prot)
{
	if (prot & PROT_GROWSUP)
		return -EINVAL;
	uint64_t start = address.raw, end = (uint64_t)TRY(range_end(address, len));
	if (!len)
		return 0;
	if (prot & ~(PROT_READ | PROT_WRITE | PROT_EXEC | PROT_SEM | PROT_GROWSDOWN))
		return -EINVAL;
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	if (prot & PROT_GROWSDOWN) {
		const struct vma *stack = vma_from_locked(mm, start);
		if (!stack || stack->start >= end)
			return -ENOMEM;
		if (!stack->grows_down)
			return -EINVAL;
		start = stack->start;
	}
	TRY(mm_protect(MM_CALLER(t), start, end, (int)(prot & ~(PROT_SEM | PROT_GROWSDOWN))));
	mm_remember_around(mm, start);
	mm_delegate(MM_CALLER(t));
	return 0;
}

// Gives whether the host must hear of it.
static long classify_advice(int advice)
{
	switch (advice) {
	case MADV_DONTNEED:
	case MADV_FREE:
	case MADV_REMOVE:
	case MADV_DONTFORK:
	case MADV_DOFORK:
	case MADV_WIPEONFORK:
	case MADV_KEEPONFORK:
	case MADV_HUGEPAGE:
	case MADV_NOHUGEPAGE:
		return true;
	case MADV_NORMAL:
	case MADV_RANDOM:
	case MADV_SEQUENTIAL:
	case MADV_WILLNEED:
	case MADV_DONTDUMP:
	case MADV_DODUMP:
	case MADV_COLD:
	case MADV_PAGEOUT:
		return false;
	default:
		return -EINVAL;
	}
}

long sys_madvise(struct task *t, gaddr address, size_t len, int advice)
{
	bool tells_host = TRY(classify_advice(advice));
	long end = range_end(address, len);
	if (end < 0)
		return -EINVAL;
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	TRY(mm_advise(MM_CALLER(t), address.raw, (uint64_t)end, advice, tells_host));
	mm_remember_around(mm, address.raw);
	mm_delegate(MM_CALLER(t));
	return 0;
}

long sys_mseal(struct task *t, gaddr address, size_t len, uint64_t flags)
{
	long end = range_end(address, len);
	if (flags || end < 0)
		return -EINVAL;
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	if (range_mapped_until(mm, address.raw, (uint64_t)end) < (uint64_t)end)
		return -ENOMEM;
	return mm_seal(MM_CALLER(t), address.raw, (uint64_t)end);
}

long sys_mlock(struct task *t, gaddr address, size_t len)
{
	return mm_lock_range(MM_CALLER(t), address, len, true);
}

long sys_mlock2(struct task *t, gaddr address, size_t len, unsigned flags)
{
	return flags & ~MLOCK_ONFAULT ? -EINVAL : mm_lock_range(MM_CALLER(t), address, len, true);
}

long sys_munlock(struct task *t, gaddr address, size_t len)
{
	return mm_lock_range(MM_CALLER(t), address, len, false);
}

long sys_mlockall(struct task *t, unsigned flags)
{
	if (!(flags & (MCL_CURRENT | MCL_FUTURE)) ||
	    (flags & ~(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT)))
		return -EINVAL;
	return mm_lock_all(MM_CALLER(t), flags);
}

long sys_munlockall(struct task *t)
{
	return mm_lock_all(MM_CALLER(t), 0);
}

long sys_msync(struct task *t, gaddr address, size_t len, unsigned flags)
{
	if ((flags & ~(MS_ASYNC | MS_INVALIDATE | MS_SYNC)) ||
	    ((flags & MS_ASYNC) && (flags & MS_SYNC)))
		return -EINVAL;
	uint64_t end = (uint64_t)TRY(range_end(address, len));
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	VMA_FOR_EACH(vma, mm, address.raw, len ? end : 0) {
		if ((flags & MS_INVALIDATE) && vma->locked)
			return -EBUSY;
		if ((flags & MS_SYNC) && vma->file && vma->shared)
			TRY(file_sync(vma->file, true));
	}
	return range_mapped_until(mm, address.raw, end) < end ? -ENOMEM : 0;
}

static uint64_t mapped_until(struct mm *mm, uint64_t start, uint64_t end)
{
	GUARD(&mm->lock);
	return range_mapped_until(mm, start, end);
}

// Every page is reported as resident, because the truth would reveal the host's page cache.
long sys_mincore(struct task *t, gaddr address, size_t len, gaddr vector)
{
	uint64_t end = (uint64_t)TRY(range_end(address, len));
	uint64_t hole = mapped_until(t->mm, address.raw, end);
	char resident[ABI_PAGE];
	memset(resident, 1, sizeof resident);
	for (size_t done = 0, pages = (hole - address.raw) / ABI_PAGE; done < pages;
	     done += sizeof resident) {
		if (t->waiter.killed)
			return -EINTR;
		TRY(copy_out(t, gaddr_add(vector, done), resident,
			     MIN(pages - done, sizeof resident)));
	}
	return hole < end ? -ENOMEM : 0;
}
