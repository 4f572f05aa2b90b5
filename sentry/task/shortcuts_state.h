// What a task keeps for sentry/shortcuts.
#pragma once

#include "base/list.h"
#include "fs/vfs/public_paths.h"

// Under dcache_lock.
struct known_paths {
	struct public_paths_watch directories;
	uint32_t directories_len; // of the list in the stub's answers
};

struct delegation {
	struct list_node node; // while it lasts
	struct answers *answers;
	struct fdtable *table;
	const struct inode *inode; // weak
	int fd;
	bool was_made; // the task's own: set until it has seen the delegation end
};
