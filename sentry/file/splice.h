#pragma once

#include "fs/vfs/file.h"
#include "sentry/task/task.h"

// sendfile into a pipe. `pos` is NULL if `from` has none.
MUST_USE long splice_to_pipe(struct task *t, struct file *from, off_t *pos, struct file *pipe,
			     size_t len);

bool can_splice_from(const struct file *file);
bool can_splice_to(const struct file *file);
// As task_write, but a file that takes only a part is offered the rest, which can earn SIGXFSZ.
MUST_USE long splice_write(struct task *t, struct file *file, const char *bytes, size_t len,
			   off_t *pos, unsigned flags);
