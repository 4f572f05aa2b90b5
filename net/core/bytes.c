#include "net/core/bytes.h"

// Slices shorter than SHARED_MIN are gathered into chunks of their own.
enum { SHARED_MIN = 2048, GATHERED_MAX = 64 << 10, WASTE_FACTOR = 4, WASTE_ALLOWANCE = 256 };

struct piece {
	struct list_node node;
	struct slice slice;
	size_t spare; // bytes after the slice that only this piece may fill
};

long slice_new(struct account *account, size_t len, struct slice *out)
{
	struct chunk *chunk = mem_alloc_data(account, USE_SOCKETS, sizeof *chunk + len);
	if (!chunk)
		return -ENOBUFS;
	ref_init(&chunk->ref);
	chunk->capacity = len;
	*out = (struct slice){ chunk, chunk->data, len };
	return 0;
}

long slice_join(struct account *account, struct cursor head, struct cursor tail, struct slice *out)
{
	TRY(slice_new(account, head.left + tail.left, out));
	size_t split = head.left;
	IGNORE(cur_bytes(&head, out->data, split));
	IGNORE(cur_bytes(&tail, out->data + split, tail.left));
	return 0;
}

struct slice slice_get(struct slice slice)
{
	if (slice.chunk)
		ref_get(&slice.chunk->ref);
	return slice;
}

static bool is_wasteful(struct slice slice)
{
	return slice.chunk && slice.chunk->capacity > slice.len * WASTE_FACTOR + WASTE_ALLOWANCE;
}

long slice_keep(struct account *account, struct slice slice, struct slice *out)
{
	if (is_wasteful(slice))
		return slice_join(account, slice_cursor(slice), cursor_of(NULL, 0), out);
	*out = slice_get(slice);
	return 0;
}

void slice_put(struct slice *slice)
{
	struct chunk *chunk = slice_move(slice).chunk;
	if (chunk && ref_put(&chunk->ref))
		mem_free(chunk);
}

static bool extend(struct piece *last, struct slice slice)
{
	uint8_t *end = last->slice.data + last->slice.len;
	if (slice.len <= last->spare) {
		memcpy(end, slice.data, slice.len);
		last->spare -= slice.len;
	} else if (last->slice.chunk != slice.chunk || end != slice.data) {
		return false;
	}
	last->slice.len += slice.len;
	return true;
}

long byte_queue_append(struct byte_queue *queue, struct account *account, struct slice slice)
{
	struct piece *last = ITEM_OF(queue->pieces.last, struct piece, node);
	if (!slice.len || (last && extend(last, slice))) {
		queue->len += slice.len;
		return 0;
	}
	SCRATCH struct piece *piece = NEW(account, struct piece);
	if (!piece)
		return -ENOBUFS;
	if (last && slice.len < SHARED_MIN) {
		size_t capacity = MIN(MAX(queue->len, (size_t)SHARED_MIN), (size_t)GATHERED_MAX);
		TRY(slice_new(account, capacity, &piece->slice));
		piece->slice.len = 0;
		piece->spare = capacity;
		extend(piece, slice);
	} else {
		TRY(slice_keep(account, slice, &piece->slice));
	}
	list_append(&queue->pieces, &MOVE(piece)->node);
	queue->len += slice.len;
	return 0;
}

void byte_queue_splice(struct byte_queue *queue, struct byte_queue *from)
{
	if (!from->len)
		return;
	from->pieces.first->prev = queue->pieces.last;
	*(queue->len ? &queue->pieces.last->next : &queue->pieces.first) = from->pieces.first;
	queue->pieces.last = from->pieces.last;
	queue->len += from->len;
	*from = (struct byte_queue){ .len = 0 };
}

size_t byte_queue_peek(const struct byte_queue *queue, size_t offset, size_t len, struct slice *out,
		       size_t count)
{
	size_t given = 0;
	LIST_FOR_EACH(piece, &queue->pieces, struct piece, node) {
		if (!len || given == count)
			break;
		if (offset >= piece->slice.len) {
			offset -= piece->slice.len;
			continue;
		}
		out[given] = slice_part(piece->slice, offset, MIN(len, piece->slice.len - offset));
		len -= out[given++].len;
		offset = 0;
	}
	return given;
}

long byte_queue_take(struct byte_queue *queue, struct account *account, size_t len,
		     struct slice *out)
{
	CHECK(len && len <= queue->len);
	struct slice first = container_of(queue->pieces.first, struct piece, node)->slice;
	if (len <= first.len) {
		*out = slice_get(slice_part(first, 0, len));
	} else {
		TRY(slice_new(account, len, out));
		struct writer copy = writer_of(out->data, len);
		LIST_FOR_EACH(piece, &queue->pieces, struct piece, node) {
			IGNORE(put_bytes(&copy, piece->slice.data,
					 MIN(piece->slice.len, len - copy.len)));
			if (copy.len == len)
				break;
		}
	}
	byte_queue_drop(queue, len);
	return 0;
}

void byte_queue_drop(struct byte_queue *queue, size_t len)
{
	CHECK(len <= queue->len);
	queue->len -= len;
	LIST_FOR_EACH(piece, &queue->pieces, struct piece, node) {
		if (len < piece->slice.len) {
			piece->slice = slice_after(piece->slice, len);
			return;
		}
		len -= piece->slice.len;
		list_remove(&queue->pieces, &piece->node);
		slice_put(&piece->slice);
		mem_free(piece);
	}
}
