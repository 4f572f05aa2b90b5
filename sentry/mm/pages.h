// Which of an address space's pages are in memory. Only the host knows, since it does the paging.
//
// Trust: what the host tells has its own paths and the stub's addresses in it. Only flags and sums
//        for the guest's part of the address space get past this file.
// Locking: all of these may ask the launcher or the gofer, so hold no lock after RANK_INODE.
#pragma once

#include "sentry/mm/map.h"

// The flags of a pagemap entry.
#define PAGE_IS_PRESENT (1UL << 63)
#define PAGE_IS_SWAPPED (1UL << 62)
#define PAGE_IS_A_FILES (1UL << 61) // or shared anonymous memory's
#define PAGE_IS_EXCLUSIVE (1UL << 56)
#define PAGE_IS_SOFT_DIRTY (1UL << 55)

// How many entries are worth reading at once.
enum { PAGEMAP_BATCH = 2048 };

// It has contents that no file has.
static inline bool page_is_own(uint64_t entry)
{
	return entry & (PAGE_IS_PRESENT | PAGE_IS_SWAPPED) && !(entry & PAGE_IS_A_FILES);
}

// A page that a restore has yet to load counts as swapped out.
MUST_USE long mm_read_pagemap(struct mm *mm, uint64_t start, uint64_t *entries, size_t count);
// Runtimes reserve terabytes that they never touch. Gives an address in [start, end] before which
// no entry shows a page.
uint64_t mm_skip_untouched(struct mm *mm, uint64_t start, uint64_t end);
// Fills a byte for each of up to PAGEMAP_BATCH pages, as mincore does for `cred`.
void vma_find_resident(struct mm *mm, const struct vma *vma, const struct cred *cred,
		       uint64_t start, uint8_t *resident, size_t count);
// Linux tells of a file's page cache only to those who could write it.
bool may_know_what_is_cached(struct file *file, const struct cred *cred);

// The lines of smaps that count pages, in its order.
enum page_sum {
	SUM_RSS,
	SUM_PSS,
	SUM_PSS_DIRTY,
	SUM_SHARED_CLEAN,
	SUM_SHARED_DIRTY,
	SUM_PRIVATE_CLEAN,
	SUM_PRIVATE_DIRTY,
	SUM_REFERENCED,
	SUM_ANONYMOUS,
	SUM_KSM,
	SUM_LAZY_FREE,
	SUM_ANONYMOUS_HUGE,
	SUM_SHARED_HUGE,
	SUM_FILE_HUGE,
	SUM_SHARED_HUGETLB,
	SUM_PRIVATE_HUGETLB,
	SUM_SWAP,
	SUM_SWAP_PSS,
	SUM_COUNT,
};
extern const char *const page_sum_labels[SUM_COUNT];

struct page_sums {
	uint64_t kib[SUM_COUNT];
};

// One pass over the host's smaps.
struct smaps;
MUST_USE long smaps_open(struct account *account, struct mm *mm, struct smaps **out);
void smaps_put(struct smaps *smaps);
DEFINE_OWNED(smaps)
// For mappings in the order of their addresses.
struct page_sums smaps_sum(struct smaps *smaps, const struct vma *vma);

// Its anonymous bytes, with those that a restore has left in the snapshot. Each page is divided
// among those that have it since a fork.
MUST_USE long mm_anonymous_share(struct account *account, struct mm *mm, uint64_t *out);
