// What a task keeps for sentry/published.
#pragma once

#include "fs/vfs/public_paths.h"
#include "sentry/fd/mirror.h"

// Under dcache_lock.
struct known_paths {
	struct public_paths_watch directories;
	uint32_t directories_len; // of the list in the stub's answers
};

struct published_state {
	bool was_on; // when the stub last began to run
	bool uses_mirror;
	struct mirror_user
		table_user; // task_publish_locked sets is_allowed, which stands for all of it
	uint32_t readahead_limit;
	uint64_t reads, read_bytes; // the stub's counts, when they were last added to the process's
};
