#include "fs/goferfs/listing.h"

#include <sys/stat.h>

#include "base/abi.h"
#include "base/snapshot.h"

#include <string.h>

#include "base/sort.h"

struct listing *listing_new(struct account *account, uint64_t ticket)
{
	struct listing *listing = NEW(account, struct listing);
	if (!listing)
		return NULL;
	ref_init(&listing->ref);
	listing->ticket = ticket;
	listing->entries.account = listing->names.account = account;
	return listing;
}

void listing_put(struct listing *listing)
{
	if (!ref_put(&listing->ref))
		return;
	text_free(&listing->entries);
	text_free(&listing->names);
	mem_free(listing);
}

long listing_add(struct listing *listing, const char *name, uint64_t ino, mode_t type)
{
	if (listing->names.len > UINT32_MAX)
		return -ENOMEM;
	struct listed listed = { ino, (uint32_t)listing->names.len, type };
	text_append(&listing->entries, &listed, sizeof listed);
	text_append(&listing->names, name, strlen(name) + 1);
	listing->count++;
	return listing->entries.failed || listing->names.failed ? -ENOMEM : 0;
}

static bool name_is_before(uint32_t a, uint32_t b, const void *listing)
{
	return strcmp(listed_name(listing, a), listed_name(listing, b)) < 0;
}

static bool inode_is_before(uint32_t a, uint32_t b, const void *listing)
{
	uint64_t first = listed_at(listing, a)->ino, second = listed_at(listing, b)->ino;
	return first != second ? first < second : a < b;
}

static sort_order *const orders[] = { [BY_NAME] = name_is_before, [BY_INODE] = inode_is_before };

uint32_t *listing_sort(const struct listing *listing, enum listing_order order)
{
	uint32_t *sorted = NEW_ARRAY(listing->names.account, uint32_t, listing->count);
	if (!sorted)
		return NULL;
	for (uint32_t i = 0; i < listing->count; i++)
		sorted[i] = i;
	sort_numbers(sorted, listing->count, orders[order], listing);
	return sorted;
}

size_t listing_rank(const struct listing *listing, enum listing_order order, const uint32_t *sorted,
		    uint32_t index)
{
	size_t low = 0;
	for (size_t high = listing->count; low < high;) {
		size_t middle = (low + high) / 2;
		if (orders[order](sorted[middle], index, listing))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

long listing_find(const struct listing *listing, const uint32_t *by_name, const char *name)
{
	for (size_t low = 0, high = listing->count; low < high;) {
		size_t middle = (low + high) / 2;
		int side = strcmp(listed_name(listing, by_name[middle]), name);
		if (!side)
			return by_name[middle];
		if (side < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return -ENOENT;
}

long listing_snapshot(struct snapshot *s, struct listing **listing)
{
	if (!TRY(snapshot_flag(s, *listing)))
		return 0;
	if (s->loading && !(*listing = listing_new(s->account, 0)))
		return -ENOMEM;
	struct listing *coded = *listing;
	TRY(SNAP(s, coded->is_whole));
	for (size_t i = 0; TRY(snapshot_flag(s, i < coded->count)); i++) {
		struct listed entry = s->loading ? (struct listed){ 0 } : *listed_at(coded, i);
		const char *name = s->loading ? NULL : listed_name(coded, i);
		TRY(snapshot_string(s, &name, ABI_NAME_MAX) ?: SNAP(s, entry.ino, entry.type));
		TRY(SNAP_CHECK(s, *name && !strchr(name, '/') && !(entry.type & ~S_IFMT)));
		TRY(s->loading ? listing_add(coded, name, entry.ino, entry.type) : 0);
	}
	return 0;
}
