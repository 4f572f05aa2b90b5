// The buffer of a read or a write: the guest's memory or our own, in one piece or several.
// Filesystems and sockets copy through it and need not know whose it is.
//
// Locking: a copy may take RANK_MM, and never waits for a stub.
#pragma once

#include "base/compiler.h"

// Laid out as struct iovec.
struct span {
	uint64_t address;
	size_t len;
};

enum copy_direction { COPY_FROM_OWNER, COPY_TO_OWNER };

struct iobuf {
	// Gives how many bytes it copied before a fault. NULL for our own memory.
	size_t (*copy)(void *owner, uint64_t address, void *local, size_t len, enum copy_direction);
	void *owner;
	const struct span *spans; // borrowed; NULL if `only` is the whole buffer
	struct span only;
	size_t index, offset; // the position, in spans
	size_t done;	      // bytes before the position
	size_t left;	      // bytes after it; lower it to shorten the buffer
};

static inline struct iobuf iobuf_of(const void *data, size_t len)
{
	return (struct iobuf){ .only = { (uintptr_t)data, len }, .left = len };
}

// Each copies up to `len` bytes and moves on. Gives the count, which is short at the buffer's end
// or at a fault, or -EFAULT if the very first byte faults.
MUST_USE long iobuf_write(struct iobuf *buf, const void *src, size_t len);
MUST_USE long iobuf_read(struct iobuf *buf, void *dst, size_t len);
MUST_USE long iobuf_zero(struct iobuf *buf, size_t len);

size_t iobuf_skip(struct iobuf *buf, size_t len);
// Gives back bytes that were read but not used.
void iobuf_rewind(struct iobuf *buf, size_t len);
