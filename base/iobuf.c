#include "base/iobuf.h"

#include <string.h>

static const struct span *span_at(const struct iobuf *buf)
{
	return buf->spans ? &buf->spans[buf->index] : &buf->only;
}

// Without `local` it only moves on.
static long transfer(struct iobuf *buf, char *local, size_t len, enum copy_direction direction)
{
	len = MIN(len, buf->left);
	size_t moved = 0;
	while (moved < len) {
		while (buf->offset == span_at(buf)->len) {
			buf->index++;
			buf->offset = 0;
		}
		uint64_t address = span_at(buf)->address + buf->offset;
		size_t wanted = MIN(len - moved, span_at(buf)->len - buf->offset);
		size_t got = wanted;
		if (local && buf->copy)
			got = buf->copy(buf->owner, address, local + moved, wanted, direction);
		else if (local && direction == COPY_TO_OWNER)
			memcpy((void *)address, local + moved, wanted);
		else if (local)
			memcpy(local + moved, (void *)address, wanted);
		buf->offset += got;
		moved += got;
		if (got < wanted)
			break;
	}
	buf->done += moved;
	buf->left -= moved;
	return moved || !len ? (long)moved : -EFAULT;
}

long iobuf_write(struct iobuf *buf, const void *src, size_t len)
{
	return transfer(buf, (char *)src, len, COPY_TO_OWNER);
}

long iobuf_read(struct iobuf *buf, void *dst, size_t len)
{
	return transfer(buf, dst, len, COPY_FROM_OWNER);
}

long iobuf_zero(struct iobuf *buf, size_t len)
{
	static char zeros[64 << 10];
	len = MIN(len, buf->left);
	size_t done = 0;
	while (done < len) {
		long wrote = iobuf_write(buf, zeros, MIN(len - done, sizeof zeros));
		if (wrote < 0)
			return done ? (long)done : wrote;
		done += (size_t)wrote;
	}
	return (long)done;
}

size_t iobuf_skip(struct iobuf *buf, size_t len)
{
	return (size_t)transfer(buf, NULL, len, COPY_FROM_OWNER);
}

void iobuf_rewind(struct iobuf *buf, size_t len)
{
	CHECK(len <= buf->done);
	buf->done -= len;
	buf->left += len;
	while (len > buf->offset) {
		len -= buf->offset;
		buf->index--;
		buf->offset = span_at(buf)->len;
	}
	buf->offset -= len;
}
