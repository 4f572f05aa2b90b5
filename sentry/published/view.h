// The name view, as the descriptor table uses it.
#pragma once

#include "fs/vfs/file.h"

struct task;

// Opens what the stub of `owner` says that it has opened. All but `owner` is hostile. It may be
// called on any thread, and meanwhile the owner keeps its memory, descriptors and credentials.
MUST_USE long view_open(struct task *owner, uint64_t view, int flags, off_t position,
			struct file **out);
// The entry of a file that the Sentry has opened, or 0.
uint64_t view_of_file(struct task *t, struct file *file);
