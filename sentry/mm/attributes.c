// Changing mappings where they are: their protection, advice, names, seals and locks.

#include "fs/host/io.h"
#include "sentry/mm/metered.h"
#include "sentry/mm/patch.h"
#include "sentry/mm/resident.h"
#include "sentry/mm/restored.h"
#include "sentry/mm/secret.h"
#include "sentry/mm/userfault.h"

// What to do to each mapping in a range.
struct edit {
	// Changes a copy of the mapping, or refuses.
	long (*apply)(const struct mm_caller *caller, struct vma *vma, const struct edit *edit);
	int value;
	bool tells_host;
	enum change_kind change;
	enum timing timing; // of the last piece
	struct memory_policy policy;
	struct vma_name *name;
};

static long tell_host(const struct mm_caller *caller, const struct vma *vma,
		      const struct edit *edit, enum timing timing)
{
	int advice = edit->value == MADV_DONTNEED_LOCKED ? MADV_DONTNEED : edit->value;
	bool advises = edit->change == CHANGE_ADVISE;
	if (advises && (advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_REMOVE))
		mm_before_drop(caller->mm, vma->end - vma->start);
	if (vma->userfault && !advises)
		return userfault_tell_host(caller, vma, vma->start, vma->end);
	if (vma->userfault && (advice == MADV_DONTNEED || advice == MADV_FREE))
		return userfault_discard(caller, vma);
	if (advises && !vma->shared && range_is_restored(caller->mm, vma->start, vma->end))
		return restored_advise(caller, vma, advice);
	struct change change = { edit->change, vma->start, vma->end - vma->start,
				 vma_host_prot(vma), advice };
	return mm_tell_stub(caller, &change, timing);
}

static long edit_piece(const struct mm_caller *caller, uint64_t start, uint64_t end,
		       const struct edit *edit, enum timing timing)
{
	struct mm *mm = caller->mm;
	struct vma trial = *vma_at(mm, start);
	trial.start = start;
	trial.end = end;
	TRY(edit->apply(caller, &trial, edit));
	if (edit->tells_host)
		patches_forget(caller, start, end, false);
	TRY(range_isolate(mm, start, end));
	struct vma *vma = vma_at(mm, start), changed = *vma;
	IGNORE(edit->apply(caller, &changed, edit));
	if (edit->tells_host)
		TRY(tell_host(caller, &changed, edit, timing));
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

static long set_protection(const struct mm_caller *caller, struct vma *vma, const struct edit *edit)
{
	int prot = vma_prot_asked(vma, edit->value);
	if (prot & ~vma->max_prot ||
	    mm_denies_exec(caller->mm, vma->prot | vma->unguarded_prot, prot))
		return -EACCES;
	if (vma->sealed)
		return -EPERM;
	if (vma->is_guard) {
		vma->unguarded_prot = (uint8_t)prot;
		return 0;
	}
	bool was_data = vma_is_data(vma);
	vma->was_writable = vma->file && !vma->shared && !vma->no_reserve && !(prot & PROT_WRITE) &&
			    (vma->was_writable || vma->prot & PROT_WRITE);
	vma->prot = prot;
	uint64_t data = caller->mm->data_bytes + (vma->end - vma->start),
		 limit = caller_limit(caller, RLIMIT_DATA);
	return !was_data && vma_is_data(vma) && limit && data > limit ? -ENOMEM : 0;
}

long mm_protect(const struct mm_caller *caller, uint64_t start, uint64_t end, int prot)
{
	bool may_populate = caller->thread && caller->mm->locked_bytes && prot & PROT_WRITE;
	struct edit edit = { set_protection, prot, true, CHANGE_PROTECT,
			     may_populate ? AT_ONCE : IN_REPLY };
	TRY(edit_range(caller, start, end, &edit));
	if (may_populate)
		IGNORE(mm_populate_locked(caller, start, end));
	return 0;
}

// The host punches the hole, and is not told of this seal.
static bool is_sealed_against_writes(struct file *file)
{
	long seals = file->ops->fcntl ? file->ops->fcntl(file, F_GET_SEALS, 0) : 0;
	return seals > 0 && seals & F_SEAL_FUTURE_WRITE;
}

static long take_advice(const struct mm_caller *caller, struct vma *vma, const struct edit *edit)
{
	int advice = edit->value;
	bool private_anonymous = vma_is_private_anonymous(vma);
	bool discards = advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED ||
			advice == MADV_FREE || advice == MADV_DONTFORK ||
			advice == MADV_WIPEONFORK || advice == ABI_MADV_GUARD_INSTALL;
	if (vma->sealed && discards && private_anonymous && !(vma->prot & PROT_WRITE))
		return -EPERM;
	switch (advice) {
	case MADV_DONTNEED:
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
	case MADV_NORMAL:
	case MADV_RANDOM:
	case MADV_SEQUENTIAL:
		vma->access_advice = (uint8_t)advice;
		return 0;
	case MADV_DONTDUMP:
	case MADV_DODUMP:
		vma->dont_dump = advice == MADV_DONTDUMP || vma_is_secret(vma);
		return 0;
	case MADV_MERGEABLE:
	case MADV_UNMERGEABLE:
		vma->mergeable = advice == MADV_MERGEABLE && !vma->shared;
		return 0;
	case ABI_MADV_GUARD_INSTALL:
		vma->unguarded_prot |= vma->prot;
		vma->prot = PROT_NONE;
		vma->is_guard = true;
		return vma->locked ? -EINVAL : 0;
	case ABI_MADV_GUARD_REMOVE:
		vma->prot |= vma->unguarded_prot;
		vma->unguarded_prot = PROT_NONE;
		vma->is_guard = false;
		return 0;
	default:
		return 0;
	}
}

static long populate(const struct mm_caller *caller, const struct vma *vma, uint64_t start,
		     uint64_t end, int advice)
{
	enum { STEP = 64 << 20 }; // so that a kill need not wait long
	start = MAX(start, vma->start);
	end = MIN(end, vma->end);
	while (start < end && !waiter_current()->killed) {
		uint64_t stop = vma->is_metered
					? (uint64_t)TRY(vma_open_metered(caller, vma, start))
					: start + STEP;
		struct change change = { CHANGE_ADVISE, start, MIN(stop, end) - start,
					 .flags = advice };
		TRY(guest_thread_change(caller->thread, &change, 1));
		start = stop;
	}
	return 0;
}

long mm_populate_locked(const struct mm_caller *caller, uint64_t start, uint64_t end)
{
	long result = 0;
	VMA_FOR_EACH(vma, caller->mm, start, start < end ? end : 0) {
		// Of a whole stack, Linux would have only the part in use.
		bool is_whole_stack = vma->kind == VMA_STACK && start < vma->start;
		if (vma_is_secret(vma))
			result = -ENOMEM;
		if (!vma->locked || vma->locked_on_fault || is_whole_stack || vma_is_secret(vma) ||
		    vma->prot == PROT_EXEC)
			continue;
		bool copies = vma->prot & PROT_WRITE && !vma->shared;
		if (populate(caller, vma, start, end,
			     copies ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) < 0)
			result = -ENOMEM;
	}
	return result;
}

long mm_hint(struct mm *mm, uint64_t start, uint64_t end, int advice)
{
	long result = 0;
	while (start < end) {
		OWNED(vma) vma = NULL;
		TRY(vma_copy_from(mm, start, &vma));
		if (!vma || vma->start >= end)
			return -ENOMEM;
		result = vma->start > start ? -ENOMEM : result;
		start = MAX(start, vma->start);
		if (advice != MADV_WILLNEED && vma->locked)
			return -EINVAL;
		if (advice == MADV_WILLNEED && vma->backing && vma->file)
			host_read_ahead(vma->backing->fd,
					(off_t)(vma->offset + (start - vma->start)),
					(off_t)(MIN(end, vma->end) - start));
		start = vma->end;
	}
	return result;
}

static long only_guards(const struct mm_caller *caller, struct vma *vma, const struct edit *edit)
{
	return vma->is_guard ? 0 : -EINVAL;
}

// To the host, a guard is memory without access whose pages have been dropped.
static long advise_guards(const struct mm_caller *caller, uint64_t start, uint64_t end, int advice)
{
	long result = edit_around_holes(
		caller, start, end, &(struct edit){ take_advice, advice, true, CHANGE_PROTECT });
	if (advice == ABI_MADV_GUARD_INSTALL) // as far as that came
		edit_around_holes(
			caller, start, end,
			&(struct edit){ only_guards, MADV_DONTNEED, true, CHANGE_ADVISE });
	return result;
}

long mm_advise(const struct mm_caller *caller, uint64_t start, uint64_t end, int advice)
{
	if (advice == MADV_POPULATE_READ || advice == MADV_POPULATE_WRITE) {
		uint64_t hole = range_mapped_until(caller->mm, start, end);
		VMA_FOR_EACH(vma, caller->mm, start, start < hole ? hole : 0)
			TRY(vma->prot & (advice == MADV_POPULATE_READ ? PROT_READ : PROT_WRITE)
				    ? populate(caller, vma, start, hole, advice)
				    : -EINVAL);
		return hole < end ? -ENOMEM : 0;
	}
	if (advice == ABI_MADV_GUARD_INSTALL || advice == ABI_MADV_GUARD_REMOVE)
		return advise_guards(caller, start, end, advice);
	bool tells_host = advice != MADV_DONTDUMP && advice != MADV_DODUMP &&
			  advice != MADV_MERGEABLE && advice != MADV_UNMERGEABLE &&
			  !(advice == MADV_HUGEPAGE && caller->mm->refuses_huge_pages);
	struct edit edit = { take_advice, advice, tells_host, CHANGE_ADVISE };
	return edit_around_holes(caller, start, end, &edit);
}

// The host has no advice that takes MADV_NOHUGEPAGE back, short of asking for huge pages.
void mm_refuse_huge_pages(const struct mm_caller *caller, bool refuses)
{
	caller->mm->refuses_huge_pages = refuses;
	VMA_FOR_EACH(vma, caller->mm, 0, GUEST_TOP) {
		struct change change = { CHANGE_ADVISE, vma->start, vma->end - vma->start,
					 .flags = refuses ? MADV_NOHUGEPAGE : MADV_HUGEPAGE };
		if (refuses ? !vma->file : vma->page_advice == MADV_HUGEPAGE)
			IGNORE(guest_thread_change(caller->thread, &change, 1)); // it may have none
	}
}

static long set_sealed(const struct mm_caller *caller, struct vma *vma, const struct edit *edit)
{
	vma->sealed = true;
	return 0;
}

long mm_seal(const struct mm_caller *caller, uint64_t start, uint64_t end)
{
	return edit_range(caller, start, end, &(struct edit){ set_sealed });
}

static long set_policy(const struct mm_caller *caller, struct vma *vma, const struct edit *edit)
{
	vma->memory_policy = edit->policy;
	return 0;
}

long mm_set_policy(const struct mm_caller *caller, uint64_t start, uint64_t end,
		   struct memory_policy policy)
{
	return edit_range(caller, start, end, &(struct edit){ set_policy, .policy = policy });
}

static long set_name(const struct mm_caller *caller, struct vma *vma, const struct edit *edit)
{
	vma->name = edit->name;
	return vma->file ? -EBADF : 0;
}

long mm_set_name(const struct mm_caller *caller, uint64_t start, uint64_t end,
		 struct vma_name *name)
{
	return edit_around_holes(caller, start, end, &(struct edit){ set_name, .name = name });
}

static long set_locked(const struct mm_caller *caller, struct vma *vma, const struct edit *edit)
{
	if (vma_is_secret(vma)) // it has no say
		return 0;
	vma->locked = edit->value;
	vma->locked_on_fault = edit->value & MCL_ONFAULT;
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

long mm_lock_range(const struct mm_caller *caller, gaddr address, size_t len, unsigned flags)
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
	if (flags)
		TRY(check_may_lock(caller, bytes));
	TRY(edit_range(caller, start, end, &(struct edit){ set_locked, (int)flags }));
	return flags ? mm_populate_locked(caller, start, end) : 0;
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
	if (!flags || (flags & MCL_CURRENT)) { // holes, and pages without access, are expected
		edit_around_holes(caller, 0, GUEST_TOP, &(struct edit){ set_locked, (int)flags });
		IGNORE(mm_populate_locked(caller, 0, GUEST_TOP));
	}
	GUARD(&mm->lock);
	mm->lock_future = flags & MCL_FUTURE;
	mm->lock_on_fault = mm->lock_future && flags & MCL_ONFAULT;
	return 0;
}
