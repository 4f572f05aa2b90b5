// A public path is an absolute path to a directory whose walk gives the same result for anyone, and
// asks no filesystem. It may be remembered outside the VFS, until a watch says otherwise or the
// epoch (base/host_epoch.h) ends.
//
// Locking: dcache_lock covers every watch.
#pragma once

#include "fs/vfs/mount.h"

struct public_paths_watch {
	struct list_node node;
	_Atomic uint32_t *word;
};

// Whether `text` leads to a directory, through plain names of cached directories that anyone may
// search. Then each of its prefixes is public too.
bool path_is_public_locked(const struct fs_context *fs, const char *text);
// The next change that may affect any public path zeroes `word`, and ends the watch.
void public_paths_watch_locked(struct public_paths_watch *watch, _Atomic uint32_t *word);
// For a change to a directory's name or mode, to a mount, or to a root.
void public_paths_invalidate_locked(void);
void public_paths_unwatch_locked(struct public_paths_watch *watch);
