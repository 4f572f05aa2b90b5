// What a guest gets from `mount -t overlay`: directories of other filesystems, merged. The overlay
// that the runtime puts on the host's files is another thing, in fs/overlay.
//
// Linux:   as Documentation/filesystems/overlayfs.rst, with index, metacopy, nfs_export and
//          redirect_dir always off, and xino always on. Reads set no access time.
#pragma once

#include "fs/vfs/mount.h"

// A filesystem_maker.
MUST_USE long overlayfs_make(const struct mount_request *request, struct inode **root);

extern const struct snapshot_kind merged_kind;
