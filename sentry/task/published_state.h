// What a task keeps for sentry/published.
#pragma once

#include "fs/vfs/view.h"
#include "platform/stub/answers.h"
#include "sentry/fd/mirror.h"

struct view_state {
	struct name_view *view; // a reference to its address space's, or to an earlier one
	struct view_cwd cwd;
	struct view_habits habits;
	uint64_t uses;		   // the stub's count, when it was last looked at
	unsigned calls_to_skip;	   // before it tries again to get a view
	unsigned reads_since_path; // crossings to read, since the last call on a path
	bool has_run;
};

struct published_state {
	bool was_on; // when the stub last began to run
	bool uses_mirror;
	struct mirror_user
		table_user; // task_publish_locked sets is_allowed, which stands for all of it
	struct view_state names;
	uint32_t readahead_limit;
	uint64_t reads, read_bytes;  // as they were when they were last added to the process's
	struct syscall_set filtered; // under tasks_lock; then call task_publish_locked
};
