// Shared bytes. Data that a sender has copied in once moves through queues, retransmissions and
// the loopback by reference. Bytes that a slice covers never change.
#pragma once

#include "base/account.h"
#include "base/cursor.h"
#include "base/list.h"
#include "base/ref.h"

struct chunk {
	struct ref ref;
	size_t capacity;
	uint8_t data[];
};

struct slice {
	struct chunk *chunk; // NULL if there are no bytes
	uint8_t *data;
	size_t len;
};

// Its bytes are not yet filled in.
MUST_USE long slice_new(struct account *account, size_t len, struct slice *out);
// `head` and then `tail`, copied.
MUST_USE long slice_join(struct account *account, struct cursor head, struct cursor tail,
			 struct slice *out);
struct slice slice_get(struct slice slice);
// A reference, or a copy if the reference would keep far more memory than the slice uses.
MUST_USE long slice_keep(struct account *account, struct slice slice, struct slice *out);
// Leaves it empty.
void slice_put(struct slice *slice);
#define OWNED_SLICE(name) CLEANUP(slice_put) struct slice name = { NULL, NULL, 0 }

static inline struct slice slice_move(struct slice *slice)
{
	struct slice was = *slice;
	*slice = (struct slice){ NULL, NULL, 0 };
	return was;
}

// Borrowed from `slice`.
static inline struct slice slice_part(struct slice slice, size_t offset, size_t len)
{
	CHECK(offset <= slice.len && len <= slice.len - offset);
	return (struct slice){ slice.chunk, offset ? slice.data + offset : slice.data, len };
}

static inline struct slice slice_after(struct slice slice, size_t offset)
{
	return slice_part(slice, offset, slice.len - offset);
}

static inline struct cursor slice_cursor(struct slice slice)
{
	return cursor_of(slice.data, slice.len);
}

// A stream's bytes, in order. It holds at most a few times their size. A zeroed one is empty.
struct byte_queue {
	struct list pieces;
	size_t len;
};

// Borrows `slice`.
MUST_USE long byte_queue_append(struct byte_queue *queue, struct account *account,
				struct slice slice);
// Moves all of `from` to the end.
void byte_queue_splice(struct byte_queue *queue, struct byte_queue *from);
// Lends up to `count` slices that cover `len` bytes from `offset`. Gives how many.
size_t byte_queue_peek(const struct byte_queue *queue, size_t offset, size_t len, struct slice *out,
		       size_t count);
// Removes the first `len` bytes as one slice.
MUST_USE long byte_queue_take(struct byte_queue *queue, struct account *account, size_t len,
			      struct slice *out);
void byte_queue_drop(struct byte_queue *queue, size_t len);

static inline void byte_queue_clear(struct byte_queue *queue)
{
	byte_queue_drop(queue, queue->len);
}
