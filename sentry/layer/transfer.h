// A transfer: files as one flat stream of items, which is how they enter and leave a running
// sandbox. docs/reference/formats.md has an item's header.
//
// Trust: the other end may be hostile. An item's path is a string and no more, so whoever uses it
//        checks it. Nothing here logs.
#pragma once

#include <sys/stat.h>

#include "base/abi.h"
#include "base/host.h"

enum { TRANSFER_PIECE = 64 << 10 };

// What a transfer is for.
enum cp_direction { CP_IN, CP_OUT };
enum changes_request {
	CHANGES_TO_SHOW,
	CHANGES_TO_APPLY, // so they are first detached from the host's files
	CHANGES_BASES_ONLY,
};

enum item_kind {
	ITEM_END,
	ITEM_FILE, // its contents or its target follow, unless it is a directory
	ITEM_REMOVED,
	ITEM_BASE,	// see fs/overlay/base.h
	ITEM_HARD_LINK, // the path of an earlier file follows
	ITEM_FAILED,	// `mode` is the errno
	ITEM_REQUEST,	// a path that the runtime asks about
};

enum {
	ITEM_IS_WHOLE = 1,     // a directory that holds only what the stream lists
	ITEM_WITH_PARENTS = 2, // a request to write, which may make directories
	ITEM_IS_ONE_FILE = 4,  // a request that a directory does not satisfy
};

struct item {
	uint32_t kind, flags, mode;
	int64_t size;  // of a file, when it was opened
	int64_t ctime; // these two are a base's
	uint64_t digest;
	const char *path;
};

struct transfer {
	hostfd fd; // borrowed
	// Optional, in place of read(2) and write(2).
	long (*read)(hostfd fd, void *data, size_t len);
	long (*write)(hostfd fd, const void *data, size_t len);
	size_t in_at, in_len, out_len;
	char in[TRANSFER_PIECE], out[TRANSFER_PIECE];
	char path[ABI_PATH_MAX], piece[TRANSFER_PIECE]; // what was taken last
};

// Give it to mem_free.
struct transfer *transfer_new(hostfd fd);

// ITEM_END and ITEM_FAILED also send all that waits.
MUST_USE long transfer_put(struct transfer *t, struct item item);
MUST_USE long transfer_put_end(struct transfer *t);
// Contents are any number of pieces, each after its length (32 bits). In place of a length, 0 ends
// them, and a negative errno cuts them short.
MUST_USE long transfer_put_piece(struct transfer *t, const void *data, size_t len);
MUST_USE long transfer_end_pieces(struct transfer *t, long result);
MUST_USE long transfer_put_contents(struct transfer *t, const void *data, size_t len);

// Gives its kind. -EBADMSG for what is no item, and -EPIPE if the stream stops short.
MUST_USE long transfer_take(struct transfer *t, struct item *out);
// Fills t->piece and gives its length, or 0 at the end.
MUST_USE long transfer_take_piece(struct transfer *t);
// For contents that are a path.
MUST_USE long transfer_take_target(struct transfer *t, char out[ABI_PATH_MAX]);

// Whether it is "", or names after slashes, of which none is empty, "." or "..".
bool item_path_is_plain(const char *path);
// For two such paths.
bool item_path_is_within(const char *path, const char *top);
