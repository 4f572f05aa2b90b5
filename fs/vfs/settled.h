// Results that hold until the VFS says otherwise, and so may be remembered outside it.
//
// A settled directory is an absolute path whose walk gives the same result for anyone, and asks no
// filesystem.
//
// Locking: dcache_lock covers every watch.
#pragma once

#include "fs/vfs/mount.h"

struct settled_watch {
	struct list_node node;
	_Atomic uint32_t *word;
};

// Whether `text` leads to a directory, through plain names of cached directories that anyone may
// search. Then each of its beginnings is settled too.
bool directory_is_settled_locked(const struct fs_context *fs, const char *text);
// The next change that may unsettle any directory zeroes `word`, and ends the watch.
void directories_watch_locked(struct settled_watch *watch, _Atomic uint32_t *word);
// For a change to a directory's name or mode, to a mount, or to a root.
void directories_unsettle_locked(void);
void settled_watch_end_locked(struct settled_watch *watch);
