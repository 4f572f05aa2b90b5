#include "fs/pipe/ring.h"

#include "base/abi.h"

enum { CAPACITY_MIN = 512, STEP_PAGES = 256, KEPT_IDLE_MAX = 1 << 20 };

long ring_set_page_limit(struct pipe_ring *ring, size_t limit)
{
	if (limit < ring->page_count)
		return -EBUSY;
	struct pipe_page *pages = NEW_ARRAY(ring->account, struct pipe_page, limit);
	if (!pages)
		return -ENOMEM;
	for (size_t i = 0; i < ring->page_count; i++)
		pages[i] = *ring_page(ring, i);
	mem_free(ring->pages);
	ring->pages = pages;
	ring->page_limit = limit;
	ring->first_page = 0;
	return 0;
}

void ring_free(struct pipe_ring *ring)
{
	mem_free(ring->bytes);
	mem_free(ring->pages);
}

// Between `buf` and the `len` bytes that begin `offset` after the ring's start.
static size_t copy(const struct pipe_ring *ring, size_t offset, size_t len, struct iobuf *buf,
		   enum copy_direction direction)
{
	size_t done = 0;
	while (done < len) {
		size_t at = (ring->start + offset + done) & (ring->capacity - 1);
		size_t run = MIN(len - done, ring->capacity - at);
		long moved = direction == COPY_TO_OWNER ? iobuf_write(buf, ring->bytes + at, run)
							: iobuf_read(buf, ring->bytes + at, run);
		done += (size_t)MAX(moved, 0L);
		if (moved != (long)run)
			break;
	}
	return done;
}

size_t ring_peek(const struct pipe_ring *ring, struct iobuf *buf, size_t len)
{
	return copy(ring, 0, len, buf, COPY_TO_OWNER);
}

struct buffer_request ring_next_request(const struct pipe_ring *ring)
{
	return (struct buffer_request){ ring->account, USE_PIPES, MAX(2 * ring->capacity, ABI_PAGE),
					!ring->len };
}

static void grow(struct pipe_ring *ring, size_t wanted)
{
	size_t most = buffer_room(ring_next_request(ring)), capacity = CAPACITY_MIN;
	while (capacity < wanted && 2 * capacity <= most)
		capacity *= 2;
	char *bytes = most ? mem_alloc_data(ring->account, USE_PIPES, capacity) : NULL;
	if (!bytes)
		return;
	struct iobuf fresh = iobuf_of(bytes, capacity);
	ring_peek(ring, &fresh, ring->len);
	mem_free(ring->bytes);
	ring->bytes = bytes;
	ring->capacity = capacity;
	ring->start = 0;
}

long ring_reserve(struct pipe_ring *ring, size_t len)
{
	if (ring->len + len > ring->capacity)
		grow(ring, ring->len + len);
	size_t room = ring->capacity - ring->len;
	return len <= room ? (long)len : (long)ALIGN_DOWN(room, ABI_PAGE) ?: -ENOMEM;
}

void ring_shrink(struct pipe_ring *ring)
{
	if (ring->len || ring->account->used_for[USE_PIPES] <= KEPT_IDLE_MAX)
		return;
	mem_free(MOVE(ring->bytes));
	ring->capacity = 0;
}

static long write_step(struct pipe_ring *ring, struct iobuf *buf, bool as_packets, bool may_merge)
{
	struct pipe_page *last = ring->page_count ? ring_page(ring, ring->page_count - 1) : NULL;
	size_t merged = buf->left % ABI_PAGE;
	if (!may_merge || !last || last->is_packet || last->written + merged > ABI_PAGE)
		merged = 0;
	size_t wanted =
		MIN(buf->left, merged + MIN(ring_free_pages(ring), (size_t)STEP_PAGES) * ABI_PAGE);
	if (!wanted)
		return -EAGAIN;
	size_t reserved = (size_t)TRY(ring_reserve(ring, wanted));
	if (reserved < wanted) {
		wanted = reserved;
		merged = 0;
	}
	size_t len = copy(ring, ring->len, wanted, buf, COPY_FROM_OWNER);
	if (len < wanted) {
		size_t torn = len < merged ? len : (len - merged) % ABI_PAGE;
		iobuf_rewind(buf, torn);
		len -= torn;
		if (!len)
			return -EFAULT;
	}
	if (merged) {
		last->written += merged;
		last->unread += merged;
	}
	for (size_t at = merged; at < len; at += ABI_PAGE) {
		uint16_t size = (uint16_t)MIN(len - at, ABI_PAGE);
		*ring_page(ring, ring->page_count++) = (struct pipe_page){ size, size, as_packets };
	}
	ring->len += len;
	return (long)len;
}

// In steps, so that a huge pipe takes memory for the bytes that arrive, not for those promised.
long ring_write(struct pipe_ring *ring, struct iobuf *buf, bool as_packets, bool may_merge)
{
	long step = TRY(write_step(ring, buf, as_packets, may_merge)), total = step;
	while (step >= (long)(STEP_PAGES * ABI_PAGE)) {
		step = write_step(ring, buf, as_packets, false);
		total += MAX(step, 0L);
	}
	return total;
}

void ring_append(struct pipe_ring *ring, struct pipe_page page, const void *bytes)
{
	CHECK(ring_free_pages(ring) && ring->len + page.unread <= ring->capacity);
	struct iobuf buf = iobuf_of(bytes, page.unread);
	ring->len += copy(ring, ring->len, page.unread, &buf, COPY_FROM_OWNER);
	*ring_page(ring, ring->page_count++) = page;
}

void ring_consume(struct pipe_ring *ring, size_t len)
{
	CHECK(len <= ring->len);
	ring->len -= len;
	ring->start = ring->len ? (ring->start + len) & (ring->capacity - 1) : 0;
	while (len) {
		struct pipe_page *page = ring_page(ring, 0);
		size_t taken = MIN(len, (size_t)page->unread);
		page->unread -= taken;
		len -= taken;
		if (!page->unread) {
			ring->first_page++;
			ring->page_count--;
		}
	}
}

// The bytes in the pages that lie wholly within the first `len`.
static size_t whole_pages_within(const struct pipe_ring *ring, size_t len)
{
	size_t whole = 0;
	for (size_t i = 0; whole + ring_page(ring, i)->unread <= len; i++)
		whole += ring_page(ring, i)->unread;
	return whole;
}

long ring_read(struct pipe_ring *ring, struct iobuf *buf)
{
	size_t reach = 0;
	bool ends_in_packet = false;
	for (size_t i = 0; i < ring->page_count && reach < buf->left && !ends_in_packet; i++) {
		reach += ring_page(ring, i)->unread;
		ends_in_packet = ring_page(ring, i)->is_packet;
	}
	size_t wanted = MIN(reach, buf->left);
	size_t len = ring_peek(ring, buf, wanted);
	if (len == wanted) {
		ring_consume(ring, ends_in_packet ? reach : len);
		return (long)len;
	}
	size_t whole = whole_pages_within(ring, len);
	iobuf_rewind(buf, len - whole);
	ring_consume(ring, whole);
	return whole ? (long)whole : -EFAULT;
}
