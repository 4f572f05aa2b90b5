// realpath calls readlink on every beginning of a path, again and again. The stub is told which of
// them are directories, so that it can say EINVAL itself.
#pragma once

#include "fs/vfs/settled.h"

struct task;

// Under dcache_lock.
struct known_directories {
	struct settled_watch watch;
	uint32_t len; // of the list in the stub's answers
};

// Does nothing unless `text` is a settled directory.
void known_directories_add(struct task *t, const char *text);
// Before the task gives up its stub.
void known_directories_forget(struct task *t);
