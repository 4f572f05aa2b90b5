// Choosing addresses.
//
// Most syscall sites, once patched, jump 3.83 or 19.83 MiB ahead. So libraries go into an arena
// of their own, in stripes of just under that size, 8 MiB apart: both jumps land between stripes.

#include "sentry/mm/map.h"

#define HUGE_PAGE (2UL << 20)
#define STRIPE_SIZE 0x3d4000UL
#define STRIPE_SPACING (8UL << 20)
#define LOW_BOTTOM (1UL << 30)
#define LOW_TOP (2UL << 30)
#define BOTTOM_UP_BASE ALIGN_UP(ABI_USER_TOP / 3, ABI_PAGE)

enum { STRIPES = 256 };

static uint64_t place_library(struct mm *mm, uint64_t len)
{
	uint64_t found = 0;
	for (uint64_t stripe = 0; stripe < STRIPES && len <= STRIPE_SIZE && !found; stripe++) {
		uint64_t top = mm->layout.library_top - stripe * STRIPE_SPACING;
		found = range_find_free(mm, len, top - STRIPE_SIZE, top);
	}
	return found;
}

static uint64_t place_anywhere(struct mm *mm, const struct map_request *request)
{
	uint64_t len = request->len, found = 0;
	if (request->flags & MAP_32BIT)
		return range_find_free(mm, len, LOW_BOTTOM, LOW_TOP);
	if (mm->is_bottom_up) // from a start that is as random as the usual one
		return range_find_lowest(mm, len,
					 BOTTOM_UP_BASE + mm->layout.mmap_top % (1UL << 40),
					 mm->layout.mmap_top);
	// Loaders say MAP_DENYWRITE, which Linux ignores.
	if (request->file && (request->flags & MAP_DENYWRITE))
		found = place_library(mm, len);
	if (!request->file && len % HUGE_PAGE == 0)
		found = ALIGN_UP(range_find_free(mm, len + HUGE_PAGE - ABI_PAGE, GUEST_BOTTOM,
						 mm->layout.mmap_top),
				 HUGE_PAGE);
	return found ?: range_find_free(mm, len, GUEST_BOTTOM, mm->layout.mmap_top);
}

long mm_place(struct mm *mm, const struct map_request *request)
{
	uint64_t start = request->address, len = request->len;
	bool fits = len <= GUEST_TOP && start <= GUEST_TOP - len;
	if (request->flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) {
		if (!fits)
			return -ENOMEM;
		if (start < GUEST_BOTTOM)
			return -EPERM;
		if ((request->flags & MAP_FIXED_NOREPLACE) &&
		    !range_is_free(mm, start, start + len))
			return -EEXIST;
		return (long)start;
	}
	if (len > GUEST_TOP)
		return -ENOMEM;
	if (fits && start >= GUEST_BOTTOM && range_is_free(mm, start, start + len))
		return (long)start;
	return (long)place_anywhere(mm, request) ?: -ENOMEM;
}
