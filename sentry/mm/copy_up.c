// Moves the mappings of a lower file to its copy, once an overlay has made one.
//
// Only a process's own stub can change its mappings. So a copy-up just counts itself, and each
// task compares the count with its address space's before it runs the guest again.
//
// A private mapping that could have pages of its own stays where it is, since those would be lost.
#include "sentry/mm/map.h"

// Gives the file of the first such mapping at or above *address, and moves that to its start.
static long find_outdated(const struct mm_caller *caller, uint64_t *address, struct file **out)
{
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(caller, &mm));
	VMA_FOR_EACH(vma, mm, *address, UINT64_MAX) {
		if (vma_is_outdated(vma)) {
			*address = vma->start;
			*out = file_get(vma->file);
			return 0;
		}
	}
	return -ENOENT;
}

// Leaves *address after the mapping, unless another thread has changed the map meanwhile.
static long move_mapping(const struct mm_caller *caller, uint64_t *address, struct file *file)
{
	// Not under the mmap lock, which a writer of the file may be waiting for.
	OWNED(host_file) copy = NULL;
	long opened = file_mmap(file, false, &copy);
	OWNED(host_file) former = NULL;
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(caller, &mm));
	struct vma *vma = vma_at(mm, *address);
	if (!vma || vma->file != file || !vma_is_outdated(vma))
		return 0;
	*address = vma->end;
	TRY(opened);
	struct change changes[] = {
		change_for_vma(vma, 0),
		{ CHANGE_ADVISE, vma->start, vma->end - vma->start, .flags = MADV_DONTFORK },
	};
	changes[0].file = copy;
	TRY(guest_thread_change(caller->thread, changes, 1 + vma->dont_fork));
	struct vma moved = *vma;
	moved.maps_lower = false;
	moved.backing = copy->is_reopened ? NULL : host_file_get(copy);
	former = vma->backing;
	vma_update(mm, vma, &moved);
	return 0;
}

void mm_follow_copy_ups(const struct mm_caller *caller)
{
	uint64_t count = mapped_copy_ups;
	for (uint64_t address = 0;;) {
		OWNED(file) file = NULL;
		if (find_outdated(caller, &address, &file) < 0)
			break;
		// If the host has no room for the new mapping, the old one is the best there is.
		IGNORE(move_mapping(caller, &address, file));
	}
	if (!waiter_current()->killed)
		caller->mm->copy_ups_seen = count;
}
