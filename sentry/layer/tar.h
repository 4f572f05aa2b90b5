// Tar archives, which is what a layer's changes are stored as. They are written in the pax form.
#pragma once

#include <sys/types.h>
#include <time.h>

#include "base/abi.h"
#include "base/cursor.h"
#include "base/host.h"
#include "base/text.h"

// OCI's names for what a layer removes: one name, or all of a directory's.
#define WHITEOUT_PREFIX ".wh."
#define WHITEOUT_OPAQUE ".wh..wh..opq"

enum { TAR_BLOCK = 512, TAR_BINARY_NUMBER = 0x80, TAR_RECORDS_MAX = 16 << 20 };

struct tar_header {
	char path[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type;
	char target[100], magic[6], version[2], owner[32], group[32], major[8], minor[8];
	union {
		char prefix[155];
		struct {
			char times[41], extents[4][2][12], is_extended, real_size[12];
		} gnu;
		char rest[167];
	};
};
_Static_assert(sizeof(struct tar_header) == TAR_BLOCK, "a header is one block");

int64_t tar_checksum(struct tar_header header);
// The type that a header's letter stands for: 0 for a hard link, or -EINVAL.
long tar_type_of(char letter);

struct tar_extent {
	int64_t offset, len;
};

struct tar_entry {
	mode_t mode; // with the type, which is 0 for a hard link
	uid_t uid;
	gid_t gid;
	dev_t rdev;
	struct timespec mtime;
	int64_t size;
	const char *path, *target; // the target is "" unless it is a link
	struct cursor xattrs;	   // as tar_add_xattr makes them
	// The parts of a regular file that are no holes, in order.
	const struct tar_extent *extents;
	size_t extent_count;
};

// In the form that fs/index/format.h stores.
void tar_add_xattr(struct text *xattrs, const char *name, const void *value, size_t size);
// Takes one from a list that was made so. False at the end.
bool tar_next_xattr(struct cursor *xattrs, const char **name, struct cursor *value);

struct tar_writer {
	hostfd file; // empty at the start
	off_t data_at, end;
};

// Adds an entry. Its extents follow each other, and are zeros until tar_put_data says otherwise.
MUST_USE long tar_put_entry(struct tar_writer *writer, const struct tar_entry *entry);
MUST_USE long tar_put_data(struct tar_writer *writer, off_t offset, const void *data, size_t len);
MUST_USE long tar_put_end(struct tar_writer *writer);
