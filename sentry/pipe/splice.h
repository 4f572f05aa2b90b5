#pragma once

#include "fs/vfs/file.h"
#include "sentry/task/task.h"

// sendfile into a pipe. `pos` is NULL if `from` has none.
MUST_USE long splice_to_pipe(struct task *t, struct file *from, off_t *pos, struct file *pipe,
			     size_t len);
