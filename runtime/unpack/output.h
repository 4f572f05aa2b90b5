// The files of an unpacked tree, as they are written. Nothing here logs.
#pragma once

#include <sys/types.h>

#include "base/host.h"
#include "base/text.h"
#include "fs/index/format.h"

// It starts zeroed but for the first three.
struct output {
	hostfd index; // empty, and open for reading too
	// As in unpacker.h. If they are NULL, all contents go in the index.
	long (*open)(uint32_t number, hostfd *out);
	void (*remove)(uint32_t number);

	uint32_t file_count;
	off_t flushed; // bytes of the index after its header
	struct text pending;
};

// Leaves out the pages of zeros, and gives how many bytes were not left out.
MUST_USE long write_sparsely(hostfd file, off_t at, const char *data, size_t len);

// Where the next bytes of the index go.
uint64_t output_end(const struct output *output);
// Gives where they went.
MUST_USE long output_append(struct output *output, const void *data, size_t len);
// Comes last. The table of nodes is all that follows `nodes_at`.
MUST_USE long output_finish(struct output *output, uint64_t nodes_at);

// Where the next `len` bytes of a regular file come from. A source that is asked with a NULL `out`
// may skip zeros, and gives how many.
struct source {
	long (*take)(struct source *source, void *out, int64_t len);
};
// Takes `node->size` bytes, and records where they went. Pages of zeros become holes.
MUST_USE long output_contents(struct output *output, struct source *source,
			      struct index_node *node);
// For a file that has lost its last name.
MUST_USE long output_erase(struct output *output, const struct index_node *node);
// Copies a file's contents to the host file with this number.
MUST_USE long output_copy(struct output *output, const struct index_node *node, uint32_t number);
