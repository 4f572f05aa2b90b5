// FUSE, as a task mounts it.
#pragma once

#include "fs/vfs/mount.h"

// A filesystem_maker.
MUST_USE long fusefs_make(const struct mount_request *request, struct inode **root);
