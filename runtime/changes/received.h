// What a sandbox says that it has changed, by its paths there.
//
// Trust: all of it is hostile. Its paths are checked to be plain, and its contents are copied to a
//        file that only we hold, so what is shown cannot change before it is applied.
#pragma once

#include "base/hash.h"
#include "fs/overlay/base.h"
#include "sentry/layer/transfer.h"

#define CHANGED_BYTES_MAX (INT64_C(4) << 30)
enum { CHANGED_PATHS_MAX = 1000000, CHANGED_PATH_BYTES_MAX = 256 << 20 };

// Each directory on the way to one has one too.
struct received_path {
	struct hash_node hash_node;
	struct list_node node;
	struct received_path *parent;
	enum item_kind kind; // ITEM_FILE or ITEM_REMOVED, or 0 if nothing was said of the file
	mode_t mode;
	bool is_whole, has_base;
	struct base base;
	size_t offset, size; // of its contents or its target
	char path[];
};

// It starts zeroed, and lasts as long as the process.
struct received {
	struct hash_table by_path;
	struct list paths; // a directory comes before what it holds
	size_t path_bytes, linked_bytes, size;
	const char *contents;
};

// A file with no name, on a disk if there is one.
MUST_USE long scratch_file_new(hostfd *out);
// Takes items until ITEM_END. Logs the cause of a failure.
MUST_USE long received_take(struct received *received, struct transfer *t);
struct received_path *received_find(const struct received *received, const char *path);
// Logs that the changes at or before `path` pass a limit, and gives -EFBIG.
long refuse_large_changes(const char *path);
