// Calls that act on mappings where they are: mprotect, madvise, mseal, mlock, msync and mincore.

#include <string.h>

#include "sentry/mm/map.h"
#include "sentry/mm/patch.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

#define PROT_SEM 8

// What to do to each mapping in a range.
struct edit {
	// Changes a copy of the mapping, or refuses.
	long (*apply)(struct task *t, struct vma *vma, int value);
	int value;
	bool tells_host;
	enum change_kind change;
	enum timing timing; // of the last piece
};

static long edit_piece(struct task *t, uint64_t start, uint64_t end, const struct edit *edit,
		       enum timing timing)
{
	struct mm *mm = t->mm;
	struct vma trial = *vma_at(mm, start);
	trial.start = start;
	trial.end = end;
	TRY(edit->apply(t, &trial, edit->value));
	if (edit->tells_host)
		patches_forget(t, start, end, false);
	TRY(range_isolate(mm, start, end));
	struct change change = { edit->change, start, end - start, .prot = edit->value,
				 .flags = edit->value };
	if (edit->tells_host)
		TRY(mm_tell_stub(t, &change, timing));
	struct vma *vma = vma_at(mm, start), changed = *vma;
	IGNORE(edit->apply(t, &changed, edit->value));
	vma_update(mm, vma, &changed);
	return 0;
}

// Stops at the first hole, with -ENOMEM. What came before it stays changed, as on Linux.
static long edit_range(struct task *t, uint64_t start, uint64_t end, const struct edit *edit)
{
	long result = 0;
	for (uint64_t at = start; at < end && result == 0;) {
		const struct vma *vma = at < GUEST_TOP ? vma_at(t->mm, at) : NULL;
		uint64_t piece_end = vma ? MIN(vma->end, end) : end;
		enum timing timing = piece_end == end ? edit->timing : AT_ONCE;
		result = vma ? edit_piece(t, at, piece_end, edit, timing) : -ENOMEM;
		at = piece_end;
	}
	range_merge(t->mm, start, end);
	return result;
}

// The same, but goes on past holes, and reports them at the end.
static long edit_around_holes(struct task *t, uint64_t start, uint64_t end, const struct edit *edit)
{
	long result = range_mapped_until(t->mm, start, end) < end ? -ENOMEM : 0;
	end = MIN(end, (uint64_t)GUEST_TOP);
	for (const struct vma *vma;
	     start < end && (vma = vma_from_locked(t->mm, start)) && vma->start < end;) {
		uint64_t from = MAX(start, vma->start);
		start = MIN(end, vma->end);
		if (!vma_is_hidden(vma))
			TRY(edit_range(t, from, start, edit));
	}
	return result;
}

static long set_protection(struct task *t, struct vma *vma, int prot)
{
	if (prot & ~vma->max_prot)
		return -EACCES;
	if (vma->sealed)
		return -EPERM;
	bool was_data = vma_is_data(vma);
	vma->prot = prot;
	uint64_t data = t->mm->data_bytes + (vma->end - vma->start),
		 limit = task_limit(t, RLIMIT_DATA);
	return !was_data && vma_is_data(vma) && limit && data > limit ? -ENOMEM : 0;
}

long sys_mprotect(struct task *t, gaddr address, size_t len, unsigned prot)
{
	if (prot & PROT_GROWSUP)
		return -EINVAL;
	uint64_t start = address.raw, end = (uint64_t)TRY(range_end(address, len));
	if (!len)
		return 0;
	if (prot & ~(PROT_READ | PROT_WRITE | PROT_EXEC | PROT_SEM | PROT_GROWSDOWN))
		return -EINVAL;
	HELD_TURN(mm);
	TRY(mm_take_turn(t->mm, &mm));
	if (prot & PROT_GROWSDOWN) {
		const struct vma *stack = vma_from_locked(mm, start);
		if (!stack || stack->start >= end)
			return -ENOMEM;
		if (!stack->grows_down)
			return -EINVAL;
		start = stack->start;
	}
	struct edit edit = { set_protection, (int)(prot & ~(PROT_SEM | PROT_GROWSDOWN)), true,
			     CHANGE_PROTECT, IN_REPLY };
	return edit_range(t, start, end, &edit);
}

static long take_advice(struct task *t, struct vma *vma, int advice)
{
	bool private_anonymous = !vma->file && !vma->shared;
	bool discards = advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_DONTFORK ||
			advice == MADV_WIPEONFORK;
	if (vma->sealed && discards && private_anonymous && !(vma->prot & PROT_WRITE))
		return -EPERM;
	switch (advice) {
	case MADV_DONTNEED:
	case MADV_COLD:
	case MADV_PAGEOUT:
		return vma->locked ? -EINVAL : 0;
	case MADV_FREE:
		return vma->locked || !private_anonymous ? -EINVAL : 0;
	case MADV_REMOVE:
		if (vma->locked || private_anonymous)
			return -EINVAL;
		return vma->shared && (vma->max_prot & PROT_WRITE) ? 0 : -EACCES;
	case MADV_DONTFORK:
	case MADV_DOFORK:
		vma->dont_fork = advice == MADV_DONTFORK;
		return 0;
	case MADV_WIPEONFORK:
	case MADV_KEEPONFORK:
		vma->wipe_on_fork = advice == MADV_WIPEONFORK;
		return vma->wipe_on_fork && !private_anonymous ? -EINVAL : 0;
	case MADV_HUGEPAGE:
	case MADV_NOHUGEPAGE:
		vma->page_advice = (uint8_t)advice;
		return 0;
	default:
		return 0;
	}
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
	struct edit edit = { take_advice, advice, TRY(classify_advice(advice)), CHANGE_ADVISE };
	long end = range_end(address, len);
	if (end < 0)
		return -EINVAL;
	HELD_TURN(mm);
	TRY(mm_take_turn(t->mm, &mm));
	return edit_around_holes(t, address.raw, (uint64_t)end, &edit);
}

static long set_sealed(struct task *t, struct vma *vma, int sealed)
{
	vma->sealed = sealed;
	return 0;
}

long sys_mseal(struct task *t, gaddr address, size_t len, uint64_t flags)
{
	long end = range_end(address, len);
	if (flags || end < 0)
		return -EINVAL;
	HELD_TURN(mm);
	TRY(mm_take_turn(t->mm, &mm));
	if (range_mapped_until(mm, address.raw, (uint64_t)end) < (uint64_t)end)
		return -ENOMEM;
	return edit_range(t, address.raw, (uint64_t)end, &(struct edit){ set_sealed, true });
}

static long set_locked(struct task *t, struct vma *vma, int locked)
{
	vma->locked = locked;
	return 0;
}

// Gives -EPERM, or -ENOMEM if `bytes` in all are over the limit.
static long check_may_lock(struct task *t, uint64_t bytes)
{
	uint64_t limit = task_limit(t, RLIMIT_MEMLOCK);
	if (cred_capable(t->cred, CAP_IPC_LOCK))
		return 0;
	return !limit ? -EPERM : bytes > limit ? -ENOMEM : 0;
}

static long lock_range(struct task *t, gaddr address, size_t len, bool locked)
{
	uint64_t start = ALIGN_DOWN(address.raw, ABI_PAGE), end;
	if (add_overflows(address.raw, len, &end) || end > ALIGN_UP(end, ABI_PAGE))
		return -EINVAL;
	end = ALIGN_UP(end, ABI_PAGE);
	HELD_TURN(mm);
	TRY(mm_take_turn(t->mm, &mm));
	uint64_t bytes = mm->locked_bytes + MIN(end - start, ABI_USER_TOP);
	VMA_FOR_EACH(vma, mm, start, end)
		bytes -= vma->locked && vma->kind != VMA_STACK
				 ? MIN(vma->end, end) - MAX(vma->start, start)
				 : 0;
	if (locked)
		TRY(check_may_lock(t, bytes));
	return edit_range(t, start, end, &(struct edit){ set_locked, locked });
}

long sys_mlock(struct task *t, gaddr address, size_t len)
{
	return lock_range(t, address, len, true);
}

long sys_mlock2(struct task *t, gaddr address, size_t len, unsigned flags)
{
	return flags & ~MLOCK_ONFAULT ? -EINVAL : lock_range(t, address, len, true);
}

long sys_munlock(struct task *t, gaddr address, size_t len)
{
	return lock_range(t, address, len, false);
}

static long lock_all(struct task *t, unsigned flags)
{
	HELD_TURN(mm);
	TRY(mm_take_turn(t->mm, &mm));
	uint64_t bytes = 0;
	VMA_FOR_EACH(vma, mm, 0, flags & MCL_CURRENT ? GUEST_TOP : 0)
		bytes += vma->kind == VMA_ORDINARY || vma->kind == VMA_HEAP ? vma->end - vma->start
									    : 0;
	if (flags)
		TRY(check_may_lock(t, bytes));
	if (!flags || (flags & MCL_CURRENT)) // holes are expected
		edit_around_holes(t, 0, GUEST_TOP, &(struct edit){ set_locked, flags != 0 });
	GUARD(&mm->lock);
	mm->lock_future = flags & MCL_FUTURE;
	mm->lock_on_fault = mm->lock_future && flags & MCL_ONFAULT;
	return 0;
}

long sys_mlockall(struct task *t, unsigned flags)
{
	if (!(flags & (MCL_CURRENT | MCL_FUTURE)) ||
	    (flags & ~(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT)))
		return -EINVAL;
	return lock_all(t, flags);
}

long sys_munlockall(struct task *t)
{
	return lock_all(t, 0);
}

long sys_msync(struct task *t, gaddr address, size_t len, unsigned flags)
{
	if ((flags & ~(MS_ASYNC | MS_INVALIDATE | MS_SYNC)) ||
	    ((flags & MS_ASYNC) && (flags & MS_SYNC)))
		return -EINVAL;
	uint64_t end = (uint64_t)TRY(range_end(address, len));
	HELD_TURN(mm);
	TRY(mm_take_turn(t->mm, &mm));
	VMA_FOR_EACH(vma, mm, address.raw, len ? end : 0) {
		if ((flags & MS_INVALIDATE) && vma->locked)
			return -EBUSY;
		if ((flags & MS_SYNC) && vma->file && vma->shared)
			TRY(file_sync(vma->file, true));
	}
	return range_mapped_until(mm, address.raw, end) < end ? -ENOMEM : 0;
}

static bool range_is_mapped(struct mm *mm, uint64_t start, uint64_t end)
{
	GUARD(&mm->lock);
	return range_mapped_until(mm, start, end) == end;
}

// The truth would show the guest what is in the host's page cache.
long sys_mincore(struct task *t, gaddr address, size_t len, gaddr vector)
{
	uint64_t end = (uint64_t)TRY(range_end(address, len));
	if (!range_is_mapped(t->mm, address.raw, end))
		return -ENOMEM;
	char resident[ABI_PAGE];
	memset(resident, 1, sizeof resident);
	for (size_t done = 0, pages = (end - address.raw) / ABI_PAGE; done < pages;
	     done += sizeof resident) {
		if (t->waiter.killed)
			return -EINTR;
		TRY(copy_out(t, gaddr_add(vector, done), resident,
			     MIN(pages - done, sizeof resident)));
	}
	return 0;
}
