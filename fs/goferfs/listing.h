// A directory's names at one time, in the host's order. A listing does not change once it is
// filled.
#pragma once

#include <sys/types.h>

#include "base/ref.h"
#include "base/text.h"

struct listing {
	struct ref ref;
	uint64_t ticket; // from before it was fetched
	bool is_whole;	 // or it has only the first names
	uint32_t count;
	struct text entries; // of struct listed
	struct text names;
};
DECLARE_REF(listing)

struct listed {
	uint64_t ino;
	uint32_t name_at;
	mode_t type; // 0 if the host does not say
};

struct listing *listing_new(struct account *account, uint64_t ticket);
MUST_USE long listing_add(struct listing *listing, const char *name, uint64_t ino, mode_t type);
struct snapshot;
// *listing may be NULL.
MUST_USE long listing_snapshot(struct snapshot *s, struct listing **listing);

static inline const struct listed *listed_at(const struct listing *listing, size_t index)
{
	return (const struct listed *)(const void *)listing->entries.data + index;
}

static inline const char *listed_name(const struct listing *listing, size_t index)
{
	return listing->names.data + listed_at(listing, index)->name_at;
}

enum listing_order { BY_NAME, BY_INODE };
// Its indexes in that order, for mem_free. NULL if there is no room.
uint32_t *listing_sort(const struct listing *listing, enum listing_order order);
// Where an entry stands in what that gave.
size_t listing_rank(const struct listing *listing, enum listing_order order, const uint32_t *sorted,
		    uint32_t index);
// The index of a name, or -ENOENT.
long listing_find(const struct listing *listing, const uint32_t *by_name, const char *name);
