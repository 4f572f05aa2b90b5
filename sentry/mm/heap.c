// brk.
//
// What a heap gives back becomes a reserve above it: empty, PROT_NONE and hidden, so that the guest
// faults there as it would in a hole.
//
// The stub of an address space's only task may move the border between the two by itself. The map
// follows at that task's next event.

#include "platform/shortcuts.h"
#include "sentry/mm/map.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"

// A shrinking heap leaves at most this.
#define RESERVE_MAX (4UL << 20)

static uint64_t reserve_end(struct mm *mm, uint64_t heap_end)
{
	const struct vma *above = vma_from_locked(mm, heap_end);
	return above->kind == VMA_RESERVE && above->start <= heap_end ? above->end : heap_end;
}

static long heap_grow(struct task *t, uint64_t start, uint64_t end)
{
	struct mm *mm = t->mm;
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
	TRY(mm_check_limits(t, vma, end - start));
	if (vma->locked || reserve_end(mm, start) < end)
		return mm_map_in_turn(t, &vma, 0, IN_REPLY);
	TRY(range_replace(t, &(struct change){ CHANGE_PROTECT, start, end - start, vma->prot },
			  IN_REPLY));
	vma_install(mm, MOVE(vma));
	return 0;
}

static long heap_shrink(struct task *t, uint64_t start, uint64_t end)
{
	struct mm *mm = t->mm;
	uint64_t reserved = reserve_end(mm, end);
	// With the guard page in the reserve, the stub can take all the rest back.
	uint64_t top = reserved == end ? end + ABI_PAGE : end;
	if (reserved - start > RESERVE_MAX || !range_is_free(mm, end, top))
		return mm_unmap_in_turn(t, start, reserved, IN_REPLY);
	OWNED(vma)
	reserve = vma_new(mm, &(struct vma){ .start = start, .end = top, .kind = VMA_RESERVE });
	if (!reserve)
		return -ENOMEM;
	TRY(range_replace(
		t, &(struct change){ CHANGE_MAP, start, top - start, PROT_NONE, MAP_PRIVATE },
		IN_REPLY));
	vma_install(mm, MOVE(reserve));
	return 0;
}

static bool may_break_at(struct task *t, uint64_t wanted)
{
	const struct mm_layout *layout = &t->mm->layout;
	return wanted >= layout->brk_start && wanted < GUEST_TOP &&
	       wanted - layout->brk_start + (layout->data_end - layout->data_start) <=
		       task_limit(t, RLIMIT_DATA);
}

static long move_break(struct task *t, uint64_t wanted)
{
	if (!may_break_at(t, wanted))
		return -ENOMEM;
	uint64_t old_end = ALIGN_UP(t->mm->layout.brk, ABI_PAGE);
	uint64_t new_end = ALIGN_UP(wanted, ABI_PAGE);
	if (new_end == old_end)
		return 0;
	return new_end > old_end ? heap_grow(t, old_end, new_end)
				 : heap_shrink(t, new_end, old_end);
}

static bool is_as_brk_made_it(const struct vma *heap)
{
	return heap->kind == VMA_HEAP && heap->prot == (PROT_READ | PROT_WRITE) && !heap->locked &&
	       !heap->sealed && !heap->dont_fork && !heap->wipe_on_fork && !heap->page_advice;
}

static void lend_break(struct task *t)
{
	struct mm *mm = t->mm;
	uint64_t end = ALIGN_UP(mm->layout.brk, ABI_PAGE), reserved = reserve_end(mm, end);
	const struct vma *heap = vma_at(mm, end - 1);
	if (reserved == end || mm->ref.count > 1 || mm->lock_future || !heap ||
	    !is_as_brk_made_it(heap))
		return;
	uint64_t highest = reserved - ABI_PAGE;
	GUARD(&tasks_lock); // under which a new limit ends the loan
	if (!may_break_at(t, highest) || mm_check_limits(t, heap, highest - end) < 0)
		return;
	struct answers *answers = mm->break_borrower = guest_thread_answers(t->thread);
	answers->brk = mm->layout.brk;
	answers->brk_floor = MAX(heap->start + 1, reserved - MIN(reserved, RESERVE_MAX));
	answers->brk_ceiling = highest + 1;
}

void mm_follow_break(struct mm *mm)
{
	uint64_t wanted = mm->break_borrower ? mm->break_borrower->brk : 0;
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

long sys_brk(struct task *t, gaddr wanted)
{
	HELD_TURN(mm);
	TRY(mm_take_turn(t->mm, &mm));
	if (move_break(t, wanted.raw) == 0) {
		GUARD(&mm->lock);
		mm->layout.brk = wanted.raw;
	}
	lend_break(t);
	return (long)mm->layout.brk;
}

bool mm_is_reserved(struct mm *mm, uint64_t address)
{
	GUARD(&mm->lock);
	return address < GUEST_TOP && reserve_end(mm, address) > address;
}
