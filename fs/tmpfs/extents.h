// The bytes of a sparse file, in the heap. An extent starts on a page and is as long as the write
// that made it, so a large copy is one piece. The caller locks.
#pragma once

#include <sys/types.h>

#include "base/account.h"
#include "base/iobuf.h"
#include "base/tree.h"
#include "fs/disk/page_quota.h"

struct extents {
	struct tree tree;
	struct page_quota *quota;
	size_t pages;
};

// Reads zeros from a hole.
MUST_USE long extents_read(const struct extents *extents, struct iobuf *buf, off_t pos, size_t len);
MUST_USE long extents_write(struct extents *extents, struct iobuf *buf, off_t pos);
// Fills the holes in a range.
MUST_USE long extents_reserve(struct extents *extents, off_t start, off_t end);
void extents_punch(struct extents *extents, off_t start, off_t end);
void extents_truncate(struct extents *extents, off_t size);

// The last extent: gives where it starts, or -1.
off_t extents_last_piece(const struct extents *extents, struct iobuf *out);
// The same for the first that starts at or above `pos`.
off_t extents_piece_from(const struct extents *extents, off_t pos, struct iobuf *out);
// Where the next data or hole starts, by whole pages; INT64_MAX if there is no more data.
off_t extents_next_data(const struct extents *extents, off_t pos);
off_t extents_next_hole(const struct extents *extents, off_t pos);
