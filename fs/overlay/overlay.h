// An overlay: a lower tree that only the host may change, with the guest's changes kept in memory
// above it.
#pragma once

#include "fs/vfs/mount.h"

// `lower` is borrowed: the root of a cached, read-only filesystem, of any type. The request's
// options are those of the tmpfs that holds what is written.
MUST_USE long overlay_make(const struct mount_request *request, struct inode *lower,
			   struct inode **root);

extern const struct snapshot_kind layered_kind;
