// Reading tar archives in the dialects that tools write: V7, ustar, GNU, star and pax, with binary
// numbers and GNU's four forms of sparse files.
//
// Trust: the archive is hostile. All that can fail logs the cause.
#pragma once

#include "runtime/unpack/pax.h"
#include "runtime/unpack/stream.h"

// It starts zeroed but for `stream`.
struct tar_reader {
	struct stream *stream;
	int64_t data_end; // of the entry that was read last
	struct pax global, local;
};
void tar_reader_end(struct tar_reader *reader);

// Gives 1, or 0 at the end. The entry points into the reader, and the stream is then at the data
// of its extents, which need not be read.
MUST_USE long tar_next(struct tar_reader *reader, struct tar_entry *out);
