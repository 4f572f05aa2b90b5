#include "fs/tmpfs/extents.h"

#include <string.h>

#include "base/abi.h"

// A file that grows by small writes gets room for as much again, up to GROWTH_MAX.
// With its header, either size just fits one of the heap's.
#define GROWTH_MAX ((256UL << 10) - ABI_PAGE)
#define EXTENT_MAX ((1UL << 20) - ABI_PAGE)

struct extent {
	struct tree_node node; // its key is where it starts
	size_t len;	       // the rest of its last page reads as zeros
	size_t capacity;       // whole pages, or under one; another extent may start within it
	char data[];
};

static struct extent *extent_of(struct tree_node *node)
{
	return ITEM_OF(node, struct extent, node);
}

static uint64_t extent_end(const struct extent *extent)
{
	return extent->node.key + extent->len;
}

// The first that ends above `pos`.
static struct extent *extent_from(const struct extents *extents, uint64_t pos)
{
	struct extent *extent = extent_of(tree_at_most(&extents->tree, pos));
	return extent && extent_end(extent) > pos
		       ? extent
		       : extent_of(tree_at_least(&extents->tree, pos + 1));
}

static void extent_shorten(struct extents *extents, struct extent *extent, size_t len)
{
	size_t freed = pages_in(extent->len) - pages_in(len);
	extents->pages -= freed;
	extents->quota->used -= freed;
	extent->len = len;
	if (len)
		return;
	tree_remove(&extents->tree, &extent->node);
	mem_free(extent);
}

static struct extent *extent_new(struct extents *extents, uint64_t start, size_t capacity)
{
	struct extent *extent =
		mem_alloc_data(extents->quota->account, USE_FILE_DATA, sizeof *extent + capacity);
	if (!extent)
		return NULL;
	*extent = (struct extent){ .capacity = capacity };
	tree_insert(&extents->tree, &extent->node, start);
	return extent;
}

// Replaces an extent of less than a page by one of a whole page.
static struct extent *extent_widen(struct extents *extents, struct extent *small)
{
	struct extent *extent = extent_new(extents, small->node.key, ABI_PAGE);
	if (!extent)
		return NULL;
	extent->len = small->len;
	memcpy(extent->data, small->data, small->len);
	tree_remove(&extents->tree, &small->node);
	mem_free(small);
	return extent;
}

// Finds or makes the extent in which to write at `pos`, and gives how much of `wanted` fits.
static long extent_for_writing(struct extents *extents, uint64_t pos, size_t wanted,
			       struct extent **out)
{
	struct extent *extent = extent_of(tree_at_most(&extents->tree, pos));
	struct tree_node *next = tree_at_least(&extents->tree, pos + 1);
	wanted = MIN(wanted, next ? next->key - pos : SIZE_MAX);
	if (extent && extent->capacity < ABI_PAGE && pos < extent->node.key + ABI_PAGE &&
	    pos + wanted > extent->node.key + extent->capacity) {
		bool has_room = account_room(extents->quota->account, USE_FILE_DATA) >= ABI_PAGE;
		extent = has_room ? extent_widen(extents, extent) : NULL;
		if (!extent)
			return -ENOSPC;
	}
	bool adjoins = extent && pos <= ALIGN_UP(extent_end(extent), ABI_PAGE);
	if (!adjoins || pos >= extent->node.key + extent->capacity) {
		uint64_t start = ALIGN_DOWN(pos, ABI_PAGE);
		size_t capacity = ALIGN_UP(MIN(pos - start + wanted, EXTENT_MAX), ABI_PAGE);
		// Most small files are written once.
		if (!extents->pages && pos - start + wanted < ABI_PAGE)
			capacity = pos - start + wanted;
		else if (adjoins && !next)
			capacity = MAX(capacity, MIN(extents->pages * ABI_PAGE, GROWTH_MAX));
		size_t room = account_room(extents->quota->account, USE_FILE_DATA);
		capacity = capacity <= room ? capacity : ALIGN_DOWN(room, ABI_PAGE);
		extent = capacity ? extent_new(extents, start, capacity) : NULL;
		if (!extent)
			return -ENOSPC;
	}
	*out = extent;
	return (long)MIN(wanted, extent->node.key + extent->capacity - pos);
}

// Writes one piece from `buf`, or without one makes sure that it exists. Gives its length.
static long fill(struct extents *extents, uint64_t pos, size_t wanted, struct iobuf *buf)
{
	struct extent *extent;
	size_t len = (size_t)TRY(extent_for_writing(extents, pos, wanted, &extent));
	size_t offset = pos - extent->node.key;
	size_t old_len = extent->len;
	size_t spare = page_quota_room(extents->quota);
	size_t reach = (pages_in(old_len) + MIN(spare, pages_in(EXTENT_MAX))) * ABI_PAGE;
	len = MIN(len, reach - MIN(reach, offset));
	size_t added = pages_in(MAX(old_len, offset + len)) - pages_in(old_len);
	long done = len ? page_quota_take(extents->quota, added) : -ENOSPC;
	if (done == 0) {
		extents->pages += added;
		extent->len = MAX(old_len, offset + len);
		size_t zeros_end = buf ? offset : offset + len;
		if (zeros_end > old_len)
			memset(extent->data + old_len, 0, zeros_end - old_len);
		done = buf ? iobuf_read(buf, extent->data + offset, len) : (long)len;
	}
	if (done != (long)len || !len)
		extent_shorten(extents, extent, MAX(old_len, done > 0 ? offset + (size_t)done : 0));
	return done;
}

long extents_write(struct extents *extents, struct iobuf *buf, off_t pos)
{
	long done = 0;
	while (buf->left) {
		long wrote = fill(extents, (uint64_t)(pos + done), buf->left, buf);
		if (wrote < 0)
			return done ? done : wrote;
		done += wrote;
	}
	return done;
}

long extents_reserve(struct extents *extents, off_t start, off_t end)
{
	while (start < end)
		start += TRY(fill(extents, (uint64_t)start, (size_t)(end - start), NULL));
	return 0;
}

long extents_read(const struct extents *extents, struct iobuf *buf, off_t pos, size_t len)
{
	size_t done = 0;
	while (done < len) {
		uint64_t at = (uint64_t)pos + done;
		const struct extent *extent = extent_from(extents, at);
		size_t wanted = len - done;
		long got;
		if (extent && extent->node.key <= at) {
			wanted = MIN(wanted, extent_end(extent) - at);
			got = iobuf_write(buf, extent->data + (at - extent->node.key), wanted);
		} else {
			wanted = MIN(wanted, extent ? extent->node.key - at : SIZE_MAX);
			got = iobuf_zero(buf, wanted);
		}
		if (got < 0)
			return done ? (long)done : got;
		done += (size_t)got;
		if ((size_t)got < wanted)
			break;
	}
	return (long)done;
}

// Gives the part from the page `at` on to a new extent. False if there is no memory for it.
static bool extent_split(struct extents *extents, struct extent *extent, uint64_t at)
{
	size_t len = extent_end(extent) - at;
	struct extent *tail = extent_new(extents, at, ALIGN_UP(len, ABI_PAGE));
	if (!tail)
		return false;
	extent->len -= len;
	tail->len = len;
	memcpy(tail->data, extent->data + extent->len, len);
	return true;
}

void extents_punch(struct extents *extents, off_t start, off_t end)
{
	uint64_t first_page = ALIGN_UP((uint64_t)start, ABI_PAGE);
	uint64_t pages_end = ALIGN_DOWN((uint64_t)end, ABI_PAGE);
	uint64_t at = (uint64_t)start;
	for (struct extent *extent; at < (uint64_t)end && (extent = extent_from(extents, at));) {
		uint64_t key = extent->node.key;
		if (key >= (uint64_t)end)
			return;
		uint64_t from = MAX(at, key);
		at = MIN(extent_end(extent), (uint64_t)end);
		memset(extent->data + (from - key), 0, at - from);
		uint64_t cut = MAX(first_page, key);
		if (cut < MIN(pages_end, at) &&
		    (extent_end(extent) <= pages_end || extent_split(extents, extent, pages_end)))
			extent_shorten(extents, extent, cut - key);
	}
}

void extents_truncate(struct extents *extents, off_t size)
{
	for (struct extent *extent; (extent = extent_from(extents, (uint64_t)size));)
		extent_shorten(extents, extent,
			       (uint64_t)size - MIN((uint64_t)size, extent->node.key));
}

static off_t piece_of(const struct extent *extent, struct iobuf *out)
{
	if (!extent)
		return -1;
	*out = iobuf_of(extent->data, extent->len);
	return (off_t)extent->node.key;
}

off_t extents_last_piece(const struct extents *extents, struct iobuf *out)
{
	return piece_of(extent_of(tree_at_most(&extents->tree, UINT64_MAX)), out);
}

off_t extents_piece_from(const struct extents *extents, off_t pos, struct iobuf *out)
{
	return piece_of(extent_of(tree_at_least(&extents->tree, (uint64_t)pos)), out);
}

off_t extents_next_data(const struct extents *extents, off_t pos)
{
	const struct extent *extent = extent_from(extents, ALIGN_DOWN((uint64_t)pos, ABI_PAGE));
	return extent ? MAX(pos, (off_t)extent->node.key) : INT64_MAX;
}

off_t extents_next_hole(const struct extents *extents, off_t pos)
{
	uint64_t at = (uint64_t)pos;
	for (const struct extent *extent;
	     (extent = extent_from(extents, ALIGN_DOWN(at, ABI_PAGE))) && extent->node.key <= at;)
		at = ALIGN_UP(extent_end(extent), ABI_PAGE);
	return (off_t)MIN(at, (uint64_t)INT64_MAX);
}
