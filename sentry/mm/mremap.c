// mremap. The host moves the pages, so nothing is copied.

#include "sentry/mm/metered.h"
#include "sentry/mm/patch.h"
#include "sentry/mm/restored.h"
#include "sentry/mm/userfault.h"

static void unlock_isolated(struct mm *mm, uint64_t start)
{
	struct vma *vma = vma_at(mm, start), unlocked = *vma;
	unlocked.locked = unlocked.locked_on_fault = false;
	vma_update(mm, vma, &unlocked);
}

static long remap_on_host(const struct mm_caller *caller, const struct vma *vma,
			  const struct remap *r)
{
	struct mm *mm = caller->mm;
	bool in_place = r->new_start == r->start, keeps_old = r->flags & MREMAP_DONTUNMAP;
	uint64_t end = r->start + r->len, new_end = r->new_start + r->new_len;
	OWNED(vma) moved = vma_new(mm, vma);
	if (!moved)
		return -ENOMEM;
	moved->offset += r->start - vma->start;
	moved->start = r->new_start;
	moved->end = new_end;
	// The lock moves with the pages, so it is not counted again.
	moved->locked &= !keeps_old;
	TRY(mm_check_limits(caller, moved, keeps_old ? r->new_len : r->new_len - r->len));
	moved->locked = vma->locked;
	patches_forget(caller, r->start, end, false);
	if (vma->is_metered)
		TRY(vma_close_metered(caller, vma));
	// Whatever is in the way goes first, hidden mappings included.
	TRY(mm_do_unmap(caller, in_place ? end : r->new_start, new_end, AT_ONCE));
	struct change change = { CHANGE_MOVE,
				 r->start,
				 r->len,
				 .new_address = r->new_start,
				 .new_len = r->new_len,
				 .flags = in_place ? 0
						   : MREMAP_MAYMOVE | MREMAP_FIXED |
							     (int)(r->flags & MREMAP_DONTUNMAP) };
	long result = range_isolate(mm, r->start, end)
			      ?: !moved->shared && range_is_restored(mm, r->start, end)
				 ? restored_move(caller, moved, &change)
				 : guest_thread_change(caller->thread, &change, 1);
	if (result == 0 && !keeps_old)
		range_remove(mm, r->start, end);
	else if (result == 0)
		unlock_isolated(mm, r->start);
	if (result == 0)
		vma_install(mm, MOVE(moved));
	range_merge(mm, r->start, end);
	if (result == 0)
		IGNORE(mm_populate_locked(caller, r->new_start + r->len, new_end));
	return result < 0 ? result : (long)r->new_start;
}

// As on Linux, pages that move leave their userfaultfd, and a place that they leave empty stays
// with it.
static long remap_registered(const struct mm_caller *caller, const struct vma *vma,
			     const struct remap *r)
{
	OWNED(userfault) userfault = userfault_get(vma->userfault);
	uint8_t modes = vma->userfault_modes;
	TRY(userfault_register(caller, userfault, r->start, r->start + r->len, 0));
	long result = remap_on_host(caller, vma_at(caller->mm, r->start), r);
	if (result < 0 || r->flags & MREMAP_DONTUNMAP)
		TRY(userfault_register(caller, userfault, r->start, r->start + r->len, modes));
	return result;
}

long mm_remap(const struct mm_caller *caller, struct remap r)
{
	struct mm *mm = caller->mm;
	bool must_move = r.flags & (MREMAP_FIXED | MREMAP_DONTUNMAP);
	if (r.start >= GUEST_TOP || !vma_at(mm, r.start))
		return -EFAULT;
	if (vma_at(mm, r.start)->sealed)
		return -EPERM;
	if (must_move && MIN(r.len, r.new_len) > vma_at(mm, r.start)->end - r.start)
		return -EFAULT;
	if (r.new_len < r.len) {
		if (r.len > GUEST_TOP - r.start)
			return -EINVAL;
		TRY(mm_do_unmap(caller, r.start + r.new_len, r.start + r.len, AT_ONCE));
		r.len = r.new_len;
	}
	if (r.new_len == r.len && !must_move)
		return (long)r.start;
	const struct vma *vma = vma_at(mm, r.start);
	if (!r.len && !vma->shared)
		return -EINVAL;
	if (r.len > vma->end - r.start || (vma->is_guard && r.new_len > r.len))
		return -EFAULT;
	bool has_room = r.len && !vma->userfault && r.new_len <= GUEST_TOP - r.start &&
			range_is_free(mm, r.start + r.len, r.start + r.new_len);
	if (has_room && !must_move) {
		r.new_start = r.start;
	} else if (r.flags & MREMAP_MAYMOVE) {
		struct map_request where = { must_move ? r.new_start : 0, r.new_len,
					     .flags = r.flags & MREMAP_FIXED ? MAP_FIXED : 0 };
		r.new_start = (uint64_t)TRY(mm_place(mm, &where));
	} else {
		return mm_check_limits(caller, vma, r.new_len - r.len) ?: -ENOMEM;
	}
	return (vma->userfault ? remap_registered : remap_on_host)(caller, vma, &r);
}
