// Turning tar archives into the form of fs/index/format.h, behind the walls.
//
// All that can fail logs the cause.
#pragma once

#include <sys/types.h>

#include "base/host.h"
#include "base/text.h"
#include "fs/index/format.h"

enum { UNPACKED_VERSION = INDEX_VERSION };

// Plain, gzip or zstd, as its first bytes say.
struct archive {
	const char *name; // for messages
	hostfd file;	  // a regular file, whose position may be moved
	off_t offset, length;
	// Each is "sha256:HEX" or "sha512:HEX", or NULL.
	const char *digest;  // of the bytes as they are stored; checked before any is parsed
	const char *diff_id; // of the tar stream
};

// Each fills the empty `directory`, and syncs nothing. After a failure the caller removes it.

// Applies them in order. Adds etc/passwd and etc/group, for the launcher, if the image has them.
MUST_USE long unpack_image(const struct archive *layers, size_t count, hostfd directory);
// Keeps the whiteouts, which are for whatever will lie below. Each warning ends with a NUL.
MUST_USE long unpack_layer(const struct archive *archive, hostfd directory, struct text *warnings);
// Leaves a plain archive as it is. Another becomes a plain copy of itself.
MUST_USE long unpack_inflate(struct archive *archive, hostfd directory);

struct archive_member {
	const char *path;   // without a first "./" or "/"
	const char *target; // of a symlink or a hard link; "" for a regular file
	bool is_symlink;
	off_t offset, length; // in the archive's file
};

// For a plain archive that holds others. Gives the count. The list lasts as long as the process.
MUST_USE long unpack_list(const struct archive *archive, struct archive_member **out);
