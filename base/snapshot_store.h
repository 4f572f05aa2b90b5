// A snapshot's files, as the Sentry sees them: the state, and the data that is too large for it.
//
// Data is saved in pieces, each known by its owner and its position there. We remember where the
// last snapshot put each piece. If its bytes are still the same, the new snapshot shares that file.
#pragma once

#include "base/abi.h"
#include "base/host.h"
#include "base/snapshot.h"

enum { PIECE_MAX = 256 << 10 };

struct piece {
	uint64_t position;
	size_t len; // 0 ends a list
	// When loading.
	struct host_file *file; // borrowed
	uint64_t offset;
	bool may_map;
};

struct piece_owner {
	uint64_t key;
	// Its pieces are whole pages, in a file that holds no other's, so a stub may be given it.
	bool has_own_file;
	struct data_file *file; // the store's
};

// Borrows the socket of snapshot_protocol.h. A load then has the state to read.
MUST_USE long snapshot_store_open(struct snapshot *s, hostfd socket);
// A save writes the state. Gives 1 if the runtime wants the sandbox to end.
MUST_USE long snapshot_store_commit(struct snapshot *s);
void snapshot_store_close(struct snapshot *s);

// Gives the length. A save takes the data from `bytes`.
MUST_USE long snapshot_piece(struct snapshot *s, struct piece_owner *owner, struct piece *piece,
			     const void *bytes);
MUST_USE long piece_read(struct snapshot *s, const struct piece *piece, void *bytes);
// PIECE_MAX bytes, for whoever is coding pieces.
void *snapshot_buffer(struct snapshot *s);

static inline bool bytes_are_zero(const void *bytes, size_t len)
{
	return !len || (!*(const char *)bytes && !memcmp(bytes, (const char *)bytes + 1, len - 1));
}

// Finds the next run of pages that are not all zero, from *start on. Gives its length, or 0.
size_t next_nonzero_run(const void *bytes, size_t len, size_t *start);
