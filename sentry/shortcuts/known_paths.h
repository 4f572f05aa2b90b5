// What a stub is told of paths, so that it can answer when it is asked again. realpath calls
// readlink on every beginning of a path.
#pragma once

#include "fs/vfs/settled.h"

struct task;

// Under dcache_lock.
struct known_paths {
	struct settled_watch directories;
	uint32_t directories_len; // of the list in the stub's answers
};

// Does nothing unless `text` is a settled directory.
void known_paths_add_directory(struct task *t, const char *text);
// Before the task gives up its stub.
void known_paths_forget(struct task *t);
