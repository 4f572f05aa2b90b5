#include "sentry/mm/restored.h"

#include <sys/mman.h>

#include "platform/layout.h"

// Less than this is zeroed in place, so that the host's mappings do not multiply.
enum { REMAPPED_MIN = 32 << 10, COPY_STEP = 256 << 10 };

void restored_put(struct restored *restored)
{
	if (ref_put(&restored->ref))
		mem_free(restored);
}

const struct restored_range *restored_from(const struct mm *mm, uint64_t address)
{
	const struct restored *restored = mm->restored;
	size_t low = 0, count = restored ? restored->count : 0;
	for (size_t high = count; low < high;) {
		size_t middle = low + (high - low) / 2;
		if (restored->ranges[middle].end > address)
			high = middle;
		else
			low = middle + 1;
	}
	return low < count ? &restored->ranges[low] : NULL;
}

size_t vma_advice_changes(const struct vma *vma, struct change *out)
{
	const int advice[ADVICE_CHANGES_MAX] = {
		vma->dont_fork ? MADV_DONTFORK : 0, vma->wipe_on_fork ? MADV_WIPEONFORK : 0,
		vma->page_advice == MADV_HUGEPAGE ? MADV_HUGEPAGE : 0, vma->access_advice
	};
	size_t count = 0;
	for (size_t i = 0; i < ARRAY_SIZE(advice); i++)
		if (advice[i])
			out[count++] = (struct change){ CHANGE_ADVISE, vma->start,
							vma->end - vma->start, .flags = advice[i] };
	return count;
}

static long protect_unless(const struct mm_caller *caller, const struct vma *vma, int needed,
			   int prot)
{
	struct change change = { CHANGE_PROTECT, vma->start, vma->end - vma->start, prot };
	return vma->prot & (needed | PROT_WRITE) ? 0
						 : guest_thread_change(caller->thread, &change, 1);
}

long vma_open_up(const struct mm_caller *caller, const struct vma *vma, int prot)
{
	return protect_unless(caller, vma, prot, vma->prot | prot);
}

long vma_close_up(const struct mm_caller *caller, const struct vma *vma, int prot)
{
	return protect_unless(caller, vma, prot, vma->prot);
}

// Maps what `part` stands for, with none of its own pages.
static long map_afresh(const struct mm_caller *caller, const struct vma *part)
{
	struct change changes[1 + ADVICE_CHANGES_MAX] = { change_for_vma(part, 0) };
	OWNED(host_file) reopened = NULL;
	if (part->file && !part->backing)
		TRY(file_mmap(part->file, false, &reopened));
	changes[0].file = reopened ?: part->backing;
	return guest_thread_change(caller->thread, changes,
				   1 + vma_advice_changes(part, changes + 1));
}

static struct vma part_of(const struct vma *vma, uint64_t start, uint64_t end)
{
	struct vma part = *vma;
	part.offset += start - vma->start;
	part.start = start;
	part.end = end;
	return part;
}

static long discard(const struct mm_caller *caller, const struct vma *part)
{
	static const char zeros[REMAPPED_MIN];
	size_t len = part->end - part->start;
	bool is_zeroed = !part->file && len < REMAPPED_MIN &&
			 guest_thread_write(caller->thread, part->start, zeros, len) == len;
	return is_zeroed ? 0 : map_afresh(caller, part);
}

// Copies the pages that differ, so that those of a file stay the file's.
static long copy_pages(const struct mm_caller *caller, const struct vma *from, const struct vma *to)
{
	struct mm *mm = caller->mm;
	SCRATCH char *wanted = mem_alloc(mm->account, 2 * (size_t)COPY_STEP);
	if (!wanted)
		return -ENOMEM;
	char *found = wanted + COPY_STEP;
	for (uint64_t done = 0; done < from->end - from->start; done += COPY_STEP) {
		if (waiter_current()->killed)
			return -EINTR;
		size_t len =
			mm_access(mm, from->start + done, wanted,
				  MIN(from->end - from->start - done, (uint64_t)COPY_STEP), false);
		if (to->file)
			len = mm_access(mm, to->start + done, found, len, false);
		for (size_t at = 0, end; at < len; at = end + ABI_PAGE) {
			for (end = at;
			     end < len && memcmp(wanted + end, found + end, ABI_PAGE) != 0;)
				end += ABI_PAGE;
			if (end > at && mm_access(mm, to->start + done + at, wanted + at, end - at,
						  true) != end - at)
				return -ENOMEM;
		}
	}
	return 0;
}

static long copy_to_fresh(const struct mm_caller *caller, const struct vma *from,
			  const struct vma *to)
{
	TRY(map_afresh(caller, to));
	long result = vma_open_up(caller, from, PROT_READ) ?: vma_open_up(caller, to, PROT_WRITE)
		      ?: copy_pages(caller, from, to) ?: vma_close_up(caller, to, PROT_WRITE);
	IGNORE(vma_close_up(caller, from, PROT_READ));
	struct change undo = { CHANGE_UNMAP, to->start, to->end - to->start };
	if (result < 0)
		IGNORE(guest_thread_change(caller->thread, &undo, 1));
	return result;
}

long restored_move(const struct mm_caller *caller, const struct vma *moved,
		   const struct change *move)
{
	if (move->address == move->new_address) {
		struct vma tail = part_of(moved, move->address + move->len, moved->end);
		return map_afresh(caller, &tail);
	}
	struct vma old = *moved;
	old.start = move->address;
	old.end = move->address + move->len;
	TRY(copy_to_fresh(caller, &old, moved));
	struct change unmap = { CHANGE_UNMAP, old.start, move->len };
	return move->flags & MREMAP_DONTUNMAP ? map_afresh(caller, &old)
					      : guest_thread_change(caller->thread, &unmap, 1);
}

// Another thread's writes would be lost between the copy and the move. Programs take EINVAL to mean
// a kernel without this advice.
static long make_anonymous(const struct mm_caller *caller, const struct vma *part)
{
	uint64_t len = part->end - part->start;
	struct vma spare = *part;
	spare.start = range_find_free(caller->mm, len, GUEST_BOTTOM, caller->mm->layout.mmap_top);
	spare.end = spare.start + len;
	if (caller->mm->ref.count > 1 || !spare.start)
		return -EINVAL;
	TRY(copy_to_fresh(caller, part, &spare));
	struct change back = { CHANGE_MOVE,
			       spare.start,
			       len,
			       .flags = MREMAP_MAYMOVE | MREMAP_FIXED,
			       .new_address = part->start,
			       .new_len = len };
	return guest_thread_change(caller->thread, &back, 1);
}

long restored_advise(const struct mm_caller *caller, const struct vma *part, int advice)
{
	if (advice == MADV_DONTNEED || advice == MADV_FREE)
		return discard(caller, part);
	struct change change = { CHANGE_ADVISE, part->start, part->end - part->start,
				 .flags = advice };
	long result = guest_thread_change(caller->thread, &change, 1);
	return result == -EINVAL && advice == MADV_WIPEONFORK ? make_anonymous(caller, part)
							      : result;
}
