// Huge pages, on a host that gives them only to those who ask.
//
// Once a process has shown that it uses much memory, all of its ordinary anonymous memory asks, as
// if the host's mode were `always`. Asking for large mappings alone would keep the host from
// joining them to their neighbours, and mremap cannot cross such a seam.

#include "sentry/mm/map.h"
#include "sentry/system/allowance.h"

// With less, the rounding up could take a container over its limit.
#define MEMORY_AT_LEAST (2UL << 30)

bool vma_may_be_huge(const struct vma *vma)
{
	return !vma->file && !vma->shared && !vma->chose_page_size &&
	       (vma->kind == VMA_ORDINARY || vma->kind == VMA_HEAP);
}

bool mm_use_huge_pages(struct task *t)
{
	struct mm *mm = t->mm;
	if (mm->uses_huge_pages)
		return true;
	if (!machine.has_huge_pages || machine_memory_within(limits_of(t)) < MEMORY_AT_LEAST)
		return false;
	struct change advice[16];
	size_t count = 0;
	VMA_FOR_EACH(vma, mm, 0, UINT64_MAX) {
		if (vma_may_be_huge(vma))
			advice[count++] =
				(struct change){ CHANGE_ADVISE, vma->start, vma->end - vma->start,
						 .flags = MADV_HUGEPAGE };
		if (count == ARRAY_SIZE(advice) || !vma_next(vma)) {
			IGNORE(guest_thread_change(t->thread, advice, count));
			count = 0;
		}
	}
	mm->uses_huge_pages = true;
	return true;
}
