// Shared mappings of a tmpfs file that might not fit in the filesystem's size=.
//
// The host would fill the file's holes without asking. So it is given such a mapping with no access
// at all. Each first touch of a page then faults to the Sentry, which pays for the page and opens
// it, or sends SIGBUS. Nothing records what is open: a page may be closed again at any time.
//
// Trust: a stub can open the pages itself. Only the memory limit holds against that.
#pragma once

#include "sentry/mm/map.h"

// Opens the page at `address` of a metered mapping, and perhaps more. Gives where those end, or
// -EFAULT for SIGBUS. Needs the mmap lock, as does the next.
MUST_USE long vma_open_metered(const struct mm_caller *caller, const struct vma *vma,
			       uint64_t address);
// Makes it one mapping on the host again.
MUST_USE long vma_close_metered(const struct mm_caller *caller, const struct vma *vma);
// Takes the mmap lock, and opens that page if its mapping is metered. Gives whether it did, or
// -EFAULT for SIGBUS.
MUST_USE long mm_touch_metered(const struct mm_caller *caller, uint64_t address);
// As mm_access, but through the file, and only for metered mappings.
size_t mm_access_metered(struct mm *mm, uint64_t address, char *local, size_t len, bool write);
