// brk.
//
// A heap grows in steps too small for the host ever to use a huge page. So a large one has a
// reserve above it, up to the end of a huge page: already filled, but PROT_NONE and hidden, so that
// the guest faults there as it would in a hole.

#include "sentry/mm/map.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"

// A shrinking heap leaves at most this, which is enough for one that swings across a boundary.
#define RESERVE_MAX (2 * HUGE_PAGE)
// The guest may never touch what is filled for it, so this bounds the waste.
#define FILLED_HEAP_MAX (64UL << 20)

static uint64_t reserve_end(struct mm *mm, uint64_t heap_end)
{
	const struct vma *above = vma_from_locked(mm, heap_end);
	return above->kind == VMA_RESERVE && above->start <= heap_end ? above->end : heap_end;
}

static struct vma *reserve_new(struct mm *mm, uint64_t start, uint64_t end)
{
	return vma_new(mm, &(struct vma){ .start = start, .end = end, .kind = VMA_RESERVE });
}

static long extend_reserve(struct task *t, uint64_t start, uint64_t end)
{
	struct mm *mm = t->mm;
	if (vma_from_locked(mm, start)->start < end || mm->vma_count + 2 > VMAS_MAX)
		return -ENOMEM;
	OWNED(vma) reserve = reserve_new(mm, start, end);
	if (!reserve)
		return -ENOMEM;
	// Whole huge pages below the last are filled when the guest touches them.
	struct change changes[] = {
		{ CHANGE_MAP, start, end - start, PROT_READ | PROT_WRITE, MAP_PRIVATE,
		  .huge = true },
		{ CHANGE_EXCHANGE, end - sizeof(uint32_t), sizeof(uint32_t) },
		{ CHANGE_PROTECT, start, end - start, PROT_NONE },
	};
	long result = guest_thread_change(t->thread, changes, ARRAY_SIZE(changes));
	if (result < 0)
		IGNORE(guest_thread_change(
			t->thread, &(struct change){ CHANGE_UNMAP, start, end - start }, 1));
	else
		vma_install(mm, MOVE(reserve));
	return result;
}

// Whether the reserve now covers the range.
static bool reserve_for(struct task *t, uint64_t start, uint64_t end)
{
	uint64_t reserved = reserve_end(t->mm, start);
	uint64_t bottom = t->mm->layout.brk_start;
	if (reserved >= end)
		return true;
	return end > ALIGN_UP(bottom, HUGE_PAGE) && end - bottom <= FILLED_HEAP_MAX &&
	       mm_use_huge_pages(t) && extend_reserve(t, reserved, ALIGN_UP(end, HUGE_PAGE)) == 0;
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
	if (vma->locked || !reserve_for(t, start, end))
		return mm_map_in_turn(t, &vma, 0, IN_REPLY);
	TRY(range_replace(t, &(struct change){ CHANGE_PROTECT, start, end - start, vma->prot },
			  IN_REPLY));
	vma_install(mm, MOVE(vma));
	return 0;
}

static long heap_shrink(struct task *t, uint64_t start, uint64_t end)
{
	uint64_t reserved = reserve_end(t->mm, end);
	if (reserved == end || reserved - start > RESERVE_MAX)
		return mm_unmap_in_turn(t, start, reserved, IN_REPLY);
	OWNED(vma) reserve = reserve_new(t->mm, start, end);
	if (!reserve)
		return -ENOMEM;
	TRY(range_replace(t,
			  &(struct change){ CHANGE_MAP, start, end - start, PROT_NONE, MAP_PRIVATE,
					    .huge = true },
			  IN_REPLY));
	vma_install(t->mm, MOVE(reserve));
	return 0;
}

static long move_break(struct task *t, uint64_t wanted)
{
	const struct mm_layout *layout = &t->mm->layout;
	if (wanted < layout->brk_start || wanted >= GUEST_TOP ||
	    wanted - layout->brk_start + (layout->data_end - layout->data_start) >
		    task_limit(t, RLIMIT_DATA))
		return -ENOMEM;
	uint64_t old_end = ALIGN_UP(layout->brk, ABI_PAGE), new_end = ALIGN_UP(wanted, ABI_PAGE);
	if (new_end == old_end)
		return 0;
	return new_end > old_end ? heap_grow(t, old_end, new_end)
				 : heap_shrink(t, new_end, old_end);
}

long sys_brk(struct task *t, gaddr wanted)
{
	HELD_TURN(mm);
	TRY(mm_take_turn(t->mm, &mm));
	if (move_break(t, wanted.raw) == 0) {
		GUARD(&mm->lock);
		mm->layout.brk = wanted.raw;
	}
	return (long)mm->layout.brk;
}

bool mm_is_reserved(struct mm *mm, uint64_t address)
{
	GUARD(&mm->lock);
	return address < GUEST_TOP && reserve_end(mm, address) > address;
}
