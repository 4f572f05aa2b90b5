// The calls that act on mappings where they are.

#include "sentry/mm/pages.h"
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
	TRY(mm_protect(MM_CALLER(t), start, end, prot_for_personality(prot, t->personality)));
	mm_remember_around(mm, start);
	mm_delegate(MM_CALLER(t));
	return 0;
}

// No key can be allocated, as on a CPU that has none.
long sys_pkey_alloc(struct task *t, uint64_t flags, uint64_t rights)
{
	return flags || rights & ~(uint64_t)(PKEY_DISABLE_ACCESS | PKEY_DISABLE_WRITE) ? -EINVAL
										       : -ENOSPC;
}

long sys_pkey_free(struct task *t, int key)
{
	return -EINVAL;
}

long sys_pkey_mprotect(struct task *t, gaddr address, size_t len, unsigned prot, int key)
{
	return key == -1 || !len ? sys_mprotect(t, address, len, prot) : -EINVAL;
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
	return sys_mlock2(t, address, len, 0);
}

long sys_mlock2(struct task *t, gaddr address, size_t len, unsigned flags)
{
	return flags & ~MLOCK_ONFAULT ? -EINVAL
				      : mm_lock_range(MM_CALLER(t), address, len,
						      MCL_CURRENT | (flags ? MCL_ONFAULT : 0));
}

long sys_munlock(struct task *t, gaddr address, size_t len)
{
	return mm_lock_range(MM_CALLER(t), address, len, 0);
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

long sys_mincore(struct task *t, gaddr address, size_t len, gaddr vector)
{
	uint64_t end = (uint64_t)TRY(range_end(address, len));
	uint8_t resident[PAGEMAP_BATCH];
	for (uint64_t at = address.raw, count; at < end; at += count * ABI_PAGE) {
		OWNED(vma) vma = NULL;
		TRY(t->waiter.killed ? -EINTR : vma_copy_from(t->mm, at, &vma));
		if (!vma || vma->start > at)
			return -ENOMEM;
		count = MIN((MIN(end, vma->end) - at) / ABI_PAGE, sizeof resident);
		vma_find_resident(t->mm, vma, t->cred, at, resident, count);
		TRY(copy_out(t, gaddr_add(vector, (at - address.raw) / ABI_PAGE), resident, count));
	}
	return 0;
}
