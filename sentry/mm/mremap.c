// mremap. The host moves the pages, so nothing is copied.

#include "sentry/mm/map.h"
#include "sentry/mm/patch.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"

struct remap {
	uint64_t start, len, new_start, new_len;
	unsigned flags;
};

static void unlock_isolated(struct mm *mm, uint64_t start)
{
	struct vma *vma = vma_at(mm, start), unlocked = *vma;
	unlocked.locked = false;
	vma_update(mm, vma, &unlocked);
}

static long remap_on_host(struct task *t, const struct vma *vma, const struct remap *r)
{
	struct mm *mm = t->mm;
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
	TRY(mm_check_limits(t, moved, keeps_old ? r->new_len : r->new_len - r->len));
	moved->locked = vma->locked;
	patches_forget(t, r->start, end, false);
	// Whatever is in the way goes first, hidden mappings included.
	TRY(mm_unmap_in_turn(t, in_place ? end : r->new_start, new_end, AT_ONCE));
	struct change change = { CHANGE_MOVE,
				 r->start,
				 r->len,
				 .new_address = r->new_start,
				 .new_len = r->new_len,
				 .flags = in_place ? 0
						   : MREMAP_MAYMOVE | MREMAP_FIXED |
							     (int)(r->flags & MREMAP_DONTUNMAP) };
	long result =
		range_isolate(mm, r->start, end) ?: guest_thread_change(t->thread, &change, 1);
	if (result == 0 && !keeps_old)
		range_remove(mm, r->start, end);
	else if (result == 0)
		unlock_isolated(mm, r->start);
	if (result == 0)
		vma_install(mm, MOVE(moved));
	range_merge(mm, r->start, end);
	return result < 0 ? result : (long)r->new_start;
}

static long remap(struct task *t, struct remap r)
{
	struct mm *mm = t->mm;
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
		TRY(mm_unmap_in_turn(t, r.start + r.new_len, r.start + r.len, AT_ONCE));
		r.len = r.new_len;
	}
	if (r.new_len == r.len && !must_move)
		return (long)r.start;
	const struct vma *vma = vma_at(mm, r.start);
	if (!r.len && !vma->shared)
		return -EINVAL;
	if (r.len > vma->end - r.start)
		return -EFAULT;
	bool has_room = r.len && r.new_len <= GUEST_TOP - r.start &&
			range_is_free(mm, r.start + r.len, r.start + r.new_len);
	if (has_room && !must_move) {
		r.new_start = r.start;
	} else if (r.flags & MREMAP_MAYMOVE) {
		struct map_request where = { must_move ? r.new_start : 0, r.new_len,
					     .flags = r.flags & MREMAP_FIXED ? MAP_FIXED : 0 };
		r.new_start = (uint64_t)TRY(mm_place(mm, &where));
	} else {
		return mm_check_limits(t, vma, r.new_len - r.len) ?: -ENOMEM;
	}
	return remap_on_host(t, vma, &r);
}

long sys_mremap(struct task *t, gaddr old, size_t len, size_t new_len, unsigned flags, gaddr new)
{
	struct remap r = { old.raw, ALIGN_UP(len, ABI_PAGE), new.raw, ALIGN_UP(new_len, ABI_PAGE),
			   flags };
	if (flags & ~(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP) || r.start % ABI_PAGE ||
	    !r.new_len || r.new_len > ABI_USER_TOP)
		return -EINVAL;
	if (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) {
		if (!(flags & MREMAP_MAYMOVE) || r.new_start % ABI_PAGE ||
		    r.new_start > ABI_USER_TOP - r.new_len)
			return -EINVAL;
		if ((flags & MREMAP_DONTUNMAP) && r.len != r.new_len)
			return -EINVAL;
		if (r.new_start < r.start + MAX(r.len, ABI_PAGE) &&
		    r.start < r.new_start + r.new_len)
			return -EINVAL;
	}
	HELD_TURN(mm);
	TRY(mm_take_turn(t->mm, &mm));
	return remap(t, r);
}
