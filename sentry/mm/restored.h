// Private memory that a restore has mapped from a snapshot's file.
//
// Theory of operation
//
// The map knows such memory as what it was: anonymous, or a private mapping of some other file. On
// the host, parts of it are private mappings of the snapshot, so they load lazily and copies share
// them. The difference would show in three ways, and each is handled here:
//
// - Discarding pages would bring back the snapshot's bytes. The range is mapped afresh instead.
// - mremap would fail across the parts, or grow into the file. The contents are copied instead.
// - The host refuses MADV_WIPEONFORK. The contents are copied to anonymous memory first.
//
// mm.restored lists the parts, and never changes. What is mapped there later is treated the same
// way, which is only slower.
#pragma once

#include "sentry/mm/map.h"

struct restored {
	struct ref ref; // a fork shares it
	// What a cgroup counted for it when it was saved. That falls in step with the part of
	// `anonymous_size` that is still the snapshot's.
	uint64_t charge, anonymous_size;
	size_t count;
	struct restored_range {
		uint64_t start, end;
	} ranges[]; // in order
};
DECLARE_REF(restored)

// The first range that ends above `address`, or NULL.
const struct restored_range *restored_from(const struct mm *mm, uint64_t address);

static inline bool range_is_restored(const struct mm *mm, uint64_t start, uint64_t end)
{
	const struct restored_range *range =
		unlikely(mm->restored) ? restored_from(mm, start) : NULL;
	return range && range->start < end;
}

// All need the mmap lock. These are for a part of a private mapping, in place of telling the host.
MUST_USE long restored_advise(const struct mm_caller *caller, const struct vma *part, int advice);
MUST_USE long restored_move(const struct mm_caller *caller, const struct vma *moved,
			    const struct change *move);

// Adds the changes that give a fresh host mapping the advice of `vma`. Gives their number.
enum { ADVICE_CHANGES_MAX = 4 };
size_t vma_advice_changes(const struct vma *vma, struct change *out);
// Around reading or writing all of a mapping, whatever its protection.
MUST_USE long vma_open_up(const struct mm_caller *caller, const struct vma *vma, int prot);
MUST_USE long vma_close_up(const struct mm_caller *caller, const struct vma *vma, int prot);
