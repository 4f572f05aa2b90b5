// A pipe's contents. Linux keeps them in a fixed number of pages, and programs see that in when a
// pipe is full. We count the same pages, but keep the bytes in one ring that grows on demand, so
// that a copy of any size is at most two calls to the host.
#pragma once

#include "base/backpressure.h"
#include "base/iobuf.h"

struct pipe_ring {
	struct account *account;
	char *bytes;
	size_t capacity, start, len; // the capacity is 0 or a power of two
	struct pipe_page {
		uint16_t written, unread; // one that Linux would share counts as written to its end
		bool is_packet;
	} * pages;
	size_t page_limit, first_page, page_count; // the limit is a power of two
};

// Also sets up a zeroed ring that has an account. -EBUSY if what it holds would not fit.
MUST_USE long ring_set_page_limit(struct pipe_ring *ring, size_t limit);
void ring_free(struct pipe_ring *ring);

static inline size_t ring_free_pages(const struct pipe_ring *ring)
{
	return ring->page_limit - ring->page_count;
}

static inline struct pipe_page *ring_page(const struct pipe_ring *ring, size_t index)
{
	return &ring->pages[(ring->first_page + index) & (ring->page_limit - 1)];
}

// Makes sure that the next `len` bytes need no memory, or else some whole pages of them. Gives how
// many, or -ENOMEM.
MUST_USE long ring_reserve(struct pipe_ring *ring, size_t len);
// What it needs in order to grow.
struct buffer_request ring_next_request(const struct pipe_ring *ring);
// Frees an empty ring's bytes, with any that were reserved, unless pipes hold little.
void ring_shrink(struct pipe_ring *ring);
// Takes what fits. Gives the count, -EAGAIN, -EFAULT or -ENOMEM. Up to a page goes in whole or not
// at all. With `may_merge`, the odd bytes may join the last page.
MUST_USE long ring_write(struct pipe_ring *ring, struct iobuf *buf, bool as_packets,
			 bool may_merge);
// Adds one page, which must be free, and its unread bytes, which must be reserved.
void ring_append(struct pipe_ring *ring, struct pipe_page page, const void *bytes);
// Stops after one packet, and drops what the buffer had no room for.
MUST_USE long ring_read(struct pipe_ring *ring, struct iobuf *buf);

// Copies the first `len` bytes and leaves them. Gives how many it copied before a fault.
size_t ring_peek(const struct pipe_ring *ring, struct iobuf *buf, size_t len);
void ring_consume(struct pipe_ring *ring, size_t len);
