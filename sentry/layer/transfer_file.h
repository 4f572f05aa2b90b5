// Putting one of the guest's files into a transfer.
#pragma once

#include "fs/vfs/file.h"
#include "sentry/layer/transfer.h"

// `file` has its contents, and is open for reading.
MUST_USE long transfer_put_regular(struct transfer *t, const char *path, struct inode *inode,
				   struct file *file);
MUST_USE long transfer_put_symlink(struct transfer *t, const char *path, struct inode *inode);
