// The pages that the files of a filesystem, or of a disk, take together.
#pragma once

#include "base/abi.h"
#include "base/account.h"

#define PAGES_UNLIMITED (SIZE_MAX / 2)

struct page_quota {
	struct account *account;
	_Atomic size_t limit, used;
};

MUST_USE static inline long page_quota_take(struct page_quota *quota, size_t pages)
{
	if (!pages || atomic_fetch_add(&quota->used, pages) + pages <= quota->limit)
		return 0;
	quota->used -= pages;
	return -ENOSPC;
}

static inline size_t page_quota_room(const struct page_quota *quota)
{
	size_t limit = quota->limit, used = quota->used;
	return limit - MIN(limit, used);
}

static inline size_t pages_in(size_t bytes)
{
	return ALIGN_UP(bytes, ABI_PAGE) / ABI_PAGE;
}
