// Tar archives in GNU's form, which is what a layer's changes are stored as.
//
// Trust: an archive that is read is hostile.
#pragma once

#include <sys/types.h>

#include "base/abi.h"
#include "base/host.h"

// OCI's names for what a layer removes: one name, or all of a directory's.
#define WHITEOUT_PREFIX ".wh."
#define WHITEOUT_OPAQUE ".wh..wh..opq"

struct tar_entry {
	mode_t mode; // with the type, which is 0 for a hard link
	uid_t uid;
	gid_t gid;
	dev_t rdev;
	int64_t mtime, size;
	const char *path, *target; // the target is "" unless it is a link
};

struct tar_writer {
	hostfd file; // empty at the start
	off_t data_at, end;
};

// Adds an entry, whose data is all zeros until tar_put_data says otherwise.
MUST_USE long tar_put_entry(struct tar_writer *writer, const struct tar_entry *entry);
MUST_USE long tar_put_data(struct tar_writer *writer, off_t offset, const void *data, size_t len);
MUST_USE long tar_put_end(struct tar_writer *writer);

struct tar_reader {
	hostfd file;
	off_t header_at, data_at, next; // of the entry that was read last
	char path[ABI_PATH_MAX], target[ABI_PATH_MAX];
};

// Gives 1, or 0 at the end, or -EBADMSG for what is damaged, cut short or not in this form. The
// entry's strings are the reader's.
MUST_USE long tar_next(struct tar_reader *reader, struct tar_entry *out);
