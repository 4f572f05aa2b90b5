// Putting one file of an overlay into a layer's archive.
#pragma once

#include "fs/vfs/inode.h"
#include "sentry/layer/tar.h"

// With `target`, it is a hard link to that. A file that cannot be opened leaves no entry.
MUST_USE long layer_put_file(struct tar_writer *tar, const char *path, struct inode *inode,
			     const char *target);
