// Copying one file to another, for the filesystems that copy up.
#pragma once

#include "fs/vfs/file.h"

// Copies at most the first `limit` bytes into an empty file, with holes for pages of zeros. Gives
// the size that the copy should have, and leaves setting it to the caller.
MUST_USE long file_copy_data(struct file *from, struct file *to, int64_t limit);

typedef bool xattr_filter(const void *context, const char *name, const void *value, size_t len);
// `is_wanted` may be NULL.
MUST_USE long inode_copy_xattrs(struct inode *from, struct inode *to, xattr_filter *is_wanted,
				const void *context);
