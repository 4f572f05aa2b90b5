// Changing mappings where they are: their protection, advice, seals and locks.

#include "sentry/mm/map.h"
#include "sentry/mm/patch.h"
#include "sentry/mm/restored.h"

// What to do to each mapping in a range.
struct edit {
	// Changes a copy of the mapping, or refuses.
	long (*apply)(const struct mm_caller *caller, struct vma *vma, int value);
	int value;
	bool tells_host;
	enum change_kind change;
	enum timing timing; // of the last piece
};

static long edit_piece(const struct mm_caller *caller, uint64_t start, uint64_t end,
		       const struct edit *edit, enum timing timing)
{
	struct mm *mm = caller->mm;
	struct vma trial = *vma_at(mm, start);
	trial.start = start;
	trial.end = end;
	TRY(edit->apply(caller, &trial, edit->value));
	if (edit->tells_host)
		patches_forget(caller, start, end, false);
	TRY(range_isolate(mm, start, end));
	struct change change = { edit->change, start, end - start, .prot = edit->value,
				 .flags = edit->value };
	struct vma *vma = vma_at(mm, start), changed = *vma;
	IGNORE(edit->apply(caller, &changed, edit->value));
	if (edit->tells_host)
		TRY(change.kind == CHANGE_ADVISE && !vma->shared &&
				    range_is_restored(mm, start, end)
			    ? restored_advise(caller, &changed, edit->value)
			    : mm_tell_stub(caller, &change, timing));
	vma_update(mm, vma, &changed);
	return 0;
}

// Stops at the first hole, with -ENOMEM. What came before it stays changed, as on Linux.
static long edit_range(const struct mm_caller *caller, uint64_t start, uint64_t end,
		       const struct edit *edit)
{
	long result = 0;
	for (uint64_t at = start; at < end && result == 0;) {
		const struct vma *vma = at < GUEST_TOP ? vma_at(caller->mm, at) : NULL;
		uint64_t piece_end = vma ? MIN(vma->end, end) : end;
		enum timing timing = piece_end == end ? edit->timing : AT_ONCE;
		result = vma ? edit_piece(caller, at, piece_end, edit, timing) : -ENOMEM;
		at = piece_end;
	}
	range_merge(caller->mm, start, end);
	return result;
}

// The same, but goes on past holes, and reports them at the end.
static long edit_around_holes(const struct mm_caller *caller, uint64_t start, uint64_t end,
			      const struct edit *edit)
{
	long result = range_mapped_until(caller->mm, start, end) < end ? -ENOMEM : 0;
	end = MIN(end, (uint64_t)GUEST_TOP);
	for (const struct vma *vma;
	     start < end && (vma = vma_from_locked(caller->mm, start)) && vma->start < end;) {
		uint64_t from = MAX(start, vma->start);
		start = MIN(end, vma->end);
		if (!vma_is_hidden(vma))
			TRY(edit_range(caller, from, start, edit));
	}
	return result;
}

static long set_protection(const struct mm_caller *caller, struct vma *vma, int prot)
{
	if (prot & ~vma->max_prot)
		return -EACCES;
	if (vma->sealed)
		return -EPERM;
	bool was_data = vma_is_data(vma);
	vma->prot = prot;
	uint64_t data = caller->mm->data_bytes + (vma->end - vma->start),
		 limit = caller_limit(caller, RLIMIT_DATA);
	return !was_data && vma_is_data(vma) && limit && data > limit ? -ENOMEM : 0;
}

long mm_protect(const struct mm_caller *caller, uint64_t start, uint64_t end, int prot)
{
	struct edit edit = { set_protection, prot, true, CHANGE_PROTECT, IN_REPLY };
	return edit_range(caller, start, end, &edit);
}

// The host punches the hole, and is not told of this seal.
static bool is_sealed_against_writes(struct file *file)
{
	long seals = file->ops->fcntl ? file->ops->fcntl(file, F_GET_SEALS, 0) : 0;
	return seals > 0 && seals & F_SEAL_FUTURE_WRITE;
}

static long take_advice(const struct mm_caller *caller, struct vma *vma, int advice)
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
		if (!vma->shared || !(vma->max_prot & PROT_WRITE))
			return -EACCES;
		return vma->file && is_sealed_against_writes(vma->file) ? -EPERM : 0;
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

long mm_advise(const struct mm_caller *caller, uint64_t start, uint64_t end, int advice,
	       bool tells_host)
{
	struct edit edit = { take_advice, advice, tells_host, CHANGE_ADVISE };
	return edit_around_holes(caller, start, end, &edit);
}

static long set_sealed(const struct mm_caller *caller, struct vma *vma, int sealed)
{
	vma->sealed = sealed;
	return 0;
}

long mm_seal(const struct mm_caller *caller, uint64_t start, uint64_t end)
{
	return edit_range(caller, start, end, &(struct edit){ set_sealed, true });
}

static long set_policy(const struct mm_caller *caller, struct vma *vma, int policy)
{
	vma->memory_policy = (uint16_t)policy;
	return 0;
}

long mm_set_policy(const struct mm_caller *caller, uint64_t start, uint64_t end, int policy)
{
	return edit_range(caller, start, end, &(struct edit){ set_policy, policy });
}

static long set_locked(const struct mm_caller *caller, struct vma *vma, int locked)
{
	vma->locked = locked;
	return 0;
}

// Gives -EPERM, or -ENOMEM if `bytes` in all are over the limit.
static long check_may_lock(const struct mm_caller *caller, uint64_t bytes)
{
	uint64_t limit = caller_limit(caller, RLIMIT_MEMLOCK);
	if (cred_capable(caller->cred, CAP_IPC_LOCK))
		return 0;
	return !limit ? -EPERM : bytes > limit ? -ENOMEM : 0;
}

long mm_lock_range(const struct mm_caller *caller, gaddr address, size_t len, bool locked)
{
	uint64_t start = ALIGN_DOWN(address.raw, ABI_PAGE), end;
	if (add_overflows(address.raw, len, &end) || end > ALIGN_UP(end, ABI_PAGE))
		return -EINVAL;
	end = ALIGN_UP(end, ABI_PAGE);
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(caller, &mm));
	uint64_t bytes = mm->locked_bytes + MIN(end - start, ABI_USER_TOP);
	VMA_FOR_EACH(vma, mm, start, end)
		bytes -= vma->locked && vma->kind != VMA_STACK
				 ? MIN(vma->end, end) - MAX(vma->start, start)
				 : 0;
	if (locked)
		TRY(check_may_lock(caller, bytes));
	return edit_range(caller, start, end, &(struct edit){ set_locked, locked });
}

long mm_lock_all(const struct mm_caller *caller, unsigned flags)
{
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(caller, &mm));
	uint64_t bytes = 0;
	VMA_FOR_EACH(vma, mm, 0, flags & MCL_CURRENT ? GUEST_TOP : 0)
		bytes += vma->kind == VMA_ORDINARY || vma->kind == VMA_HEAP ? vma->end - vma->start
									    : 0;
	if (flags)
		TRY(check_may_lock(caller, bytes));
	if (!flags || (flags & MCL_CURRENT)) // holes are expected
		edit_around_holes(caller, 0, GUEST_TOP, &(struct edit){ set_locked, flags != 0 });
	GUARD(&mm->lock);
	mm->lock_future = flags & MCL_FUTURE;
	mm->lock_on_fault = mm->lock_future && flags & MCL_ONFAULT;
	return 0;
}
