#include "sentry/mm/pages.h"

#include <stdlib.h>
#include <unistd.h>

#include "fs/goferfs/client.h"
#include "fs/host/io.h"
#include "sentry/mm/restored.h"
#include "sentry/mm/stub_files.h"

#define PAGE_FLAGS                                                                 \
	(PAGE_IS_PRESENT | PAGE_IS_SWAPPED | PAGE_IS_A_FILES | PAGE_IS_EXCLUSIVE | \
	 PAGE_IS_SOFT_DIRTY)

// It stays good for as long as any stub has the space.
static long pagemap_of(struct mm *mm)
{
	if (mm->pagemap)
		return mm->pagemap;
	OWNED_FD opened = HOSTFD_NONE;
	TRY(stub_file_open(mm_host_pid(mm), STUB_PAGEMAP, &opened));
	if (atomic_compare_exchange_strong(&mm->pagemap, &(int){ 0 }, opened.raw))
		hostfd_move(&opened);
	return mm->pagemap;
}

long mm_read_pagemap(struct mm *mm, uint64_t start, uint64_t *entries, size_t count)
{
	struct iobuf buf = iobuf_of(entries, count * sizeof *entries);
	hostfd pagemap = { (int)TRY(pagemap_of(mm)) };
	TRY(host_read(pagemap, &buf, (off_t)(start / ABI_PAGE * sizeof *entries), 0));
	if (buf.left)
		return -ESRCH;
	for (size_t i = 0; i < count; i++, start += ABI_PAGE) {
		entries[i] &= start < GUEST_TOP ? PAGE_FLAGS : 0;
		if (range_is_restored(mm, start, start + ABI_PAGE))
			entries[i] = entries[i] & PAGE_IS_PRESENT ? entries[i] & ~PAGE_IS_A_FILES
								  : PAGE_IS_SWAPPED;
	}
	return 0;
}

uint64_t mm_skip_untouched(struct mm *mm, uint64_t start, uint64_t end)
{
	enum { WORTH_ASKING = 16 << 20 };
	struct gofer_request request = { GOFER_NEXT_PAGE, .number = start };
	uint64_t next;
	if (end - start < WORTH_ASKING || pagemap_of(mm) < 0 ||
	    gofer_ask_about((hostfd){ mm->pagemap }, request, &next, sizeof next) < 0)
		return start;
	const struct restored_range *restored = restored_from(mm, start);
	next = MIN(ALIGN_DOWN(next, ABI_PAGE), restored ? restored->start : end);
	return MAX(start, MIN(next, end));
}

bool may_know_what_is_cached(struct file *file, const struct cred *cred)
{
	return inode_is_owned_by(file->inode, cred) ||
	       inode_permission(file->inode, cred, W_OK) == 0;
}

static long find_cached(const struct vma *vma, const struct cred *cred, uint64_t start,
			uint8_t *cached, size_t count)
{
	OWNED(host_file) reopened = NULL;
	if (vma->file && !may_know_what_is_cached(vma->file, cred))
		return -EPERM;
	if (!vma->backing)
		TRY(file_mmap(vma->file, false, &reopened));
	struct gofer_request request = { GOFER_CACHED, .mode = (uint32_t)count,
					 .number = vma->offset + (start - vma->start) };
	return gofer_ask_about((reopened ?: vma->backing)->fd, request, cached, count);
}

// What may not be told is called resident, as on Linux.
void vma_find_resident(struct mm *mm, const struct vma *vma, const struct cred *cred,
		       uint64_t start, uint8_t *resident, size_t count)
{
	UNZEROED uint64_t entries[PAGEMAP_BATCH];
	memset(resident, 0, count);
	bool is_told = (!(vma->file || vma->backing) ||
			find_cached(vma, cred, start, resident, count) == 0) &&
		       vma->kind != VMA_VDSO && mm_read_pagemap(mm, start, entries, count) == 0;
	for (size_t i = 0; i < count; i++)
		resident[i] = !is_told || resident[i] & 1 || entries[i] & PAGE_IS_PRESENT;
}

const char *const page_sum_labels[SUM_COUNT] = {
	[SUM_RSS] = "Rss",
	[SUM_PSS] = "Pss",
	[SUM_PSS_DIRTY] = "Pss_Dirty",
	[SUM_SHARED_CLEAN] = "Shared_Clean",
	[SUM_SHARED_DIRTY] = "Shared_Dirty",
	[SUM_PRIVATE_CLEAN] = "Private_Clean",
	[SUM_PRIVATE_DIRTY] = "Private_Dirty",
	[SUM_REFERENCED] = "Referenced",
	[SUM_ANONYMOUS] = "Anonymous",
	[SUM_KSM] = "KSM",
	[SUM_LAZY_FREE] = "LazyFree",
	[SUM_ANONYMOUS_HUGE] = "AnonHugePages",
	[SUM_SHARED_HUGE] = "ShmemPmdMapped",
	[SUM_FILE_HUGE] = "FilePmdMapped",
	[SUM_SHARED_HUGETLB] = "Shared_Hugetlb",
	[SUM_PRIVATE_HUGETLB] = "Private_Hugetlb",
	[SUM_SWAP] = "Swap",
	[SUM_SWAP_PSS] = "SwapPss",
};

// How many pages of a range have each flag.
struct census {
	uint64_t exclusive, shared, own, swapped;
};

struct smaps {
	struct mm *mm; // borrowed
	hostfd file;
	off_t file_pos;
	// The host's mapping that was read last, and where the one after it lies.
	uint64_t start, end, next_start, next_end;
	struct page_sums sums;
	struct census census; // of all of it, if `is_counted`
	bool is_counted, has_file, next_has_file;
	size_t at, len;
	char text[16 << 10];
};

long smaps_open(struct account *account, struct mm *mm, struct smaps **out)
{
	SCRATCH struct smaps *smaps = NEW(account, struct smaps);
	if (!smaps)
		return -ENOMEM;
	smaps->mm = mm;
	TRY(stub_file_open(mm_host_pid(mm), STUB_SMAPS, &smaps->file));
	*out = MOVE(smaps);
	return 0;
}

void smaps_put(struct smaps *smaps)
{
	hostfd_close(&smaps->file);
	mem_free(smaps);
}

// The start of the next line, or false at the end. The host escapes a newline in a path.
static bool read_line(struct smaps *smaps, char *line, size_t size)
{
	for (size_t len = 0;;) {
		if (smaps->at == smaps->len) {
			struct iobuf buf = iobuf_of(smaps->text, sizeof smaps->text);
			long got = host_read(smaps->file, &buf, smaps->file_pos, 0);
			if (got <= 0)
				return false;
			smaps->file_pos += got;
			smaps->len = (size_t)got;
			smaps->at = 0;
		}
		char c = smaps->text[smaps->at++];
		line[len] = (char)(c == '\n' ? 0 : c);
		if (c == '\n')
			return true;
		len += len + 1 < size;
	}
}

static void read_mapping(struct smaps *smaps)
{
	smaps->start = smaps->next_start;
	smaps->end = smaps->next_end;
	smaps->has_file = smaps->next_has_file;
	smaps->next_start = smaps->next_end = UINT64_MAX;
	smaps->sums = (struct page_sums){ 0 };
	smaps->is_counted = false;
	for (char line[64], *rest; read_line(smaps, line, sizeof line);) {
		uint64_t start = strtoull(line, &rest, 16);
		if (*rest == '-') {
			smaps->next_start = start;
			smaps->next_end = strtoull(rest + 1, NULL, 16);
			smaps->next_has_file = !strstr(rest, " 00:00 0");
			return;
		}
		rest = line;
		strsep(&rest, ":");
		for (int i = 0; i < SUM_COUNT && rest; i++)
			if (strcmp(line, page_sum_labels[i]) == 0)
				smaps->sums.kib[i] = strtoull(rest, NULL, 10);
	}
}

static struct census census_of(struct mm *mm, uint64_t start, uint64_t end)
{
	struct census census = { 0 };
	UNZEROED uint64_t entries[PAGEMAP_BATCH];
	for (size_t count; (start = mm_skip_untouched(mm, start, end)) < end;
	     start += count * ABI_PAGE) {
		count = MIN((end - start) / ABI_PAGE, (uint64_t)PAGEMAP_BATCH);
		if (waiter_current()->killed || mm_read_pagemap(mm, start, entries, count) < 0)
			break;
		for (size_t i = 0; i < count; i++) {
			if (entries[i] & PAGE_IS_PRESENT) {
				++*(entries[i] & PAGE_IS_EXCLUSIVE ? &census.exclusive
								   : &census.shared);
				census.own += page_is_own(entries[i]);
			}
			census.swapped += !!(entries[i] & PAGE_IS_SWAPPED);
		}
	}
	return census;
}

static uint64_t share_of(uint64_t sum, uint64_t part, uint64_t whole)
{
	return whole ? (uint64_t)((unsigned __int128)sum * MIN(part, whole) / whole) : 0;
}

// The host joins mappings that differ only for the guest, such as the bss and the heap. Each part
// gets the share of a sum that it has of the pages which that sum counts.
static struct page_sums sums_of_part(struct smaps *smaps, uint64_t start, uint64_t end)
{
	const uint64_t *all = smaps->sums.kib;
	if ((start == smaps->start && end == smaps->end) || !(all[SUM_RSS] | all[SUM_SWAP]))
		return smaps->sums;
	if (!smaps->is_counted)
		smaps->census = census_of(smaps->mm, smaps->start, smaps->end);
	smaps->is_counted = true;
	struct census part = census_of(smaps->mm, start, end), whole = smaps->census;
	struct page_sums sums;
	uint64_t *kib = sums.kib;
	for (int i = 0; i < SUM_COUNT; i++)
		kib[i] = i == SUM_PRIVATE_CLEAN || i == SUM_PRIVATE_DIRTY
				 ? share_of(all[i], part.exclusive, whole.exclusive)
			 : i == SUM_SHARED_CLEAN || i == SUM_SHARED_DIRTY
				 ? share_of(all[i], part.shared, whole.shared)
			 : i == SUM_SWAP || i == SUM_SWAP_PSS
				 ? share_of(all[i], part.swapped, whole.swapped)
			 : i == SUM_ANONYMOUS ? share_of(all[i], part.own, whole.own)
					      : share_of(all[i], part.exclusive + part.shared,
							 whole.exclusive + whole.shared);
	uint64_t private = all[SUM_PRIVATE_CLEAN] + all[SUM_PRIVATE_DIRTY];
	kib[SUM_PSS] = kib[SUM_RSS] = kib[SUM_PRIVATE_CLEAN] + kib[SUM_PRIVATE_DIRTY];
	kib[SUM_RSS] += kib[SUM_SHARED_CLEAN] + kib[SUM_SHARED_DIRTY];
	kib[SUM_PSS] +=
		share_of(all[SUM_PSS] - MIN(private, all[SUM_PSS]), part.shared, whole.shared);
	return sums;
}

// How much of the host's mapping is anonymous memory that still shows a snapshot.
static uint64_t left_in_snapshot(const struct smaps *smaps)
{
	struct mm *mm = smaps->mm;
	if (!smaps->has_file || !range_is_restored(mm, smaps->start, smaps->end))
		return 0;
	uint64_t size = 0, own = (smaps->sums.kib[SUM_ANONYMOUS] + smaps->sums.kib[SUM_SWAP]) << 10;
	GUARD(&mm->lock);
	VMA_FOR_EACH(vma, mm, smaps->start, smaps->end)
		if (vma_is_private_anonymous(vma))
			size += MIN(vma->end, smaps->end) - MAX(vma->start, smaps->start);
	return size - MIN(own, size);
}

long mm_anonymous_share(struct account *account, struct mm *mm, uint64_t *out)
{
	OWNED(smaps) smaps = NULL;
	TRY(smaps_open(account, mm, &smaps));
	uint64_t own = 0, left = 0;
	const uint64_t *kib = smaps->sums.kib;
	for (read_mapping(smaps); smaps->start < GUEST_TOP; read_mapping(smaps)) {
		own += MIN(kib[SUM_PSS], kib[SUM_ANONYMOUS]) + kib[SUM_SWAP_PSS];
		left += left_in_snapshot(smaps);
	}
	const struct restored *r = mm->restored;
	*out = (own << 10) +
	       (r ? share_of(r->charge, left, r->anonymous_size) / (uint64_t)r->ref.count : 0);
	return 0;
}

struct page_sums smaps_sum(struct smaps *smaps, const struct vma *vma)
{
	struct page_sums sums = { 0 };
	for (uint64_t at = vma->start; at < MIN(vma->end, (uint64_t)GUEST_TOP); at = smaps->end) {
		while (smaps->end <= at)
			read_mapping(smaps);
		if (smaps->start >= vma->end)
			break;
		struct page_sums part =
			sums_of_part(smaps, MAX(at, smaps->start), MIN(vma->end, smaps->end));
		for (int i = 0; i < SUM_COUNT; i++)
			sums.kib[i] += part.kib[i];
	}
	if (vma_is_private_anonymous(vma)) // also where it was restored from a file
		sums.kib[SUM_ANONYMOUS] = sums.kib[SUM_RSS];
	return sums;
}
