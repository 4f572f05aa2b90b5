// brk.
//
// What a heap gives back becomes a reserve above it: empty, PROT_NONE and hidden, so that the guest
// faults there as it would in a hole.
//
// The stub of an address space's only task may move the border between the two by itself. The map
// follows at that task's next event.

#include "platform/shortcuts.h"
#include "sentry/mm/map.h"

// A shrinking heap leaves at most this.
#define RESERVE_MAX (4UL << 20)

static uint64_t reserve_end(struct mm *mm, uint64_t heap_end)
{
	const struct vma *above = vma_from_locked(mm, heap_end);
	return above->kind == VMA_RESERVE && above->start <= heap_end ? above->end : heap_end;
}

static long heap_grow(const struct mm_caller *caller, uint64_t start, uint64_t end)
{
	struct mm *mm = caller->mm;
	if (!range_is_free(mm, start, end + ABI_PAGE))
		return -ENOMEM;
	OWNED(vma)
	vma = vma_new(mm, &(struct vma){ .start = start,
					 .end = end,
					 .prot = PROT_READ | PROT_WRITE,
					 .max_prot = PROT_ANY,
					 .locked = mm->lock_future,
					 .kind = VMA_HEAP });
	if (!vma)
		return -ENOMEM;
	TRY(mm_check_limits(caller, vma, end - start));
	if (vma->locked || reserve_end(mm, start) < end)
		return mm_do_map(caller, &vma, 0, IN_REPLY);
	TRY(range_replace(caller, &(struct change){ CHANGE_PROTECT, start, end - start, vma->prot },
			  IN_REPLY));
	vma_install(mm, MOVE(vma));
	return 0;
}

static long heap_shrink(const struct mm_caller *caller, uint64_t start, uint64_t end)
{
	struct mm *mm = caller->mm;
	uint64_t reserved = reserve_end(mm, end);
	// With the guard page in the reserve, the stub can take all the rest back.
	uint64_t top = reserved == end ? end + ABI_PAGE : end;
	if (reserved - start > RESERVE_MAX || !range_is_free(mm, end, top))
		return mm_do_unmap(caller, start, reserved, IN_REPLY);
	OWNED(vma)
	reserve = vma_new(mm, &(struct vma){ .start = start, .end = top, .kind = VMA_RESERVE });
	if (!reserve)
		return -ENOMEM;
	TRY(range_replace(
		caller, &(struct change){ CHANGE_MAP, start, top - start, PROT_NONE, MAP_PRIVATE },
		IN_REPLY));
	vma_install(mm, MOVE(reserve));
	return 0;
}

static bool may_break_at(const struct mm_caller *caller, uint64_t wanted)
{
	const struct mm_layout *layout = &caller->mm->layout;
	return wanted >= layout->brk_start && wanted < GUEST_TOP &&
	       wanted - layout->brk_start + (layout->data_end - layout->data_start) <=
		       caller_limit(caller, RLIMIT_DATA);
}

static long resize_heap(const struct mm_caller *caller, uint64_t wanted)
{
	if (!may_break_at(caller, wanted))
		return -ENOMEM;
	uint64_t old_end = ALIGN_UP(caller->mm->layout.brk, ABI_PAGE);
	uint64_t new_end = ALIGN_UP(wanted, ABI_PAGE);
	if (new_end == old_end)
		return 0;
	return new_end > old_end ? heap_grow(caller, old_end, new_end)
				 : heap_shrink(caller, new_end, old_end);
}

void mm_move_break(const struct mm_caller *caller, uint64_t wanted)
{
	if (resize_heap(caller, wanted) < 0)
		return;
	GUARD(&caller->mm->lock);
	caller->mm->layout.brk = wanted;
}

static bool is_as_brk_made_it(const struct vma *heap)
{
	return heap->kind == VMA_HEAP && heap->prot == (PROT_READ | PROT_WRITE) && !heap->locked &&
	       !heap->sealed && !heap->dont_fork && !heap->wipe_on_fork && !heap->page_advice;
}

bool mm_may_share_break(struct mm *mm)
{
	uint64_t end = ALIGN_UP(mm->layout.brk, ABI_PAGE);
	const struct vma *heap = vma_at(mm, end - 1);
	return reserve_end(mm, end) != end && mm->ref.count == 1 && !mm->lock_future && heap &&
	       is_as_brk_made_it(heap);
}

void mm_share_break(const struct mm_caller *caller)
{
	struct mm *mm = caller->mm;
	uint64_t end = ALIGN_UP(mm->layout.brk, ABI_PAGE), reserved = reserve_end(mm, end);
	uint64_t highest = reserved - ABI_PAGE;
	const struct vma *heap = vma_at(mm, end - 1);
	if (!may_break_at(caller, highest) || mm_check_limits(caller, heap, highest - end) < 0)
		return;
	struct answers *answers = mm->break_delegate = guest_thread_answers(caller->thread);
	answers->brk = mm->layout.brk;
	answers->brk_floor = MAX(heap->start + 1, reserved - MIN(reserved, RESERVE_MAX));
	answers->brk_ceiling = highest + 1;
}

void mm_follow_break(struct mm *mm)
{
	uint64_t wanted = mm->break_delegate ? mm->break_delegate->brk : 0;
	if (!wanted || wanted == mm->layout.brk)
		return;
	GUARD(&mm->lock);
	struct vma *heap = vma_at(mm, ALIGN_UP(mm->layout.brk, ABI_PAGE) - 1);
	if (wanted <= MAX(heap->start, mm->layout.brk_start) ||
	    wanted > vma_next(heap)->end - ABI_PAGE) // a stub that lies confuses only itself
		return;
	vma_move_border_locked(mm, heap, ALIGN_UP(wanted, ABI_PAGE));
	mm->layout.brk = wanted;
}

bool mm_is_reserved(struct mm *mm, uint64_t address)
{
	GUARD(&mm->lock);
	return address < GUEST_TOP && reserve_end(mm, address) > address;
}
