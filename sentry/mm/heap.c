// brk.

#include "sentry/mm/map.h"

static long heap_grow(const struct mm_caller *caller, uint64_t start, uint64_t end, int prot)
{
	struct mm *mm = caller->mm;
	if (!range_is_free(mm, start, end + ABI_PAGE))
		return -ENOMEM;
	OWNED(vma)
	vma = vma_new(mm, &(struct vma){ .start = start,
					 .end = end,
					 .prot = prot,
					 .max_prot = PROT_ANY,
					 .locked = mm->lock_future,
					 .kind = VMA_HEAP });
	return vma ? mm_do_map(caller, &vma, 0, IN_REPLY) : -ENOMEM;
}

static bool may_break_at(const struct mm_caller *caller, uint64_t wanted)
{
	const struct mm_layout *layout = &caller->mm->layout;
	return wanted >= layout->brk_start && wanted < GUEST_TOP &&
	       wanted - layout->brk_start + (layout->data_end - layout->data_start) <=
		       caller_limit(caller, RLIMIT_DATA);
}

static long resize_heap(const struct mm_caller *caller, uint64_t wanted, int prot)
{
	if (!may_break_at(caller, wanted))
		return -ENOMEM;
	uint64_t old_end = ALIGN_UP(caller->mm->layout.brk, ABI_PAGE);
	uint64_t new_end = ALIGN_UP(wanted, ABI_PAGE);
	if (new_end == old_end)
		return 0;
	return new_end > old_end ? heap_grow(caller, old_end, new_end, prot)
				 : mm_do_unmap(caller, new_end, old_end, IN_REPLY);
}

void mm_move_break(const struct mm_caller *caller, uint64_t wanted, int prot)
{
	if (resize_heap(caller, wanted, prot) < 0)
		return;
	GUARD(&caller->mm->lock);
	caller->mm->layout.brk = wanted;
}
