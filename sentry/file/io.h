// Reading and writing a file on behalf of a task.
#pragma once

#include "fs/vfs/file.h"

struct task;

// -EINVAL unless both ends are offsets.
MUST_USE static inline long io_range_check(off_t pos, size_t len)
{
	off_t end;
	return pos < 0 || (ssize_t)len < 0 || add_overflows(pos, len, &end) ? -EINVAL : 0;
}

// file_read and file_write, with the task's counters, RLIMIT_FSIZE, SIGPIPE and SIGXFSZ.
// `pos` is NULL for the file's own, and `flags` are preadv2's.
MUST_USE long task_read(struct task *t, struct file *file, struct iobuf *buf, off_t *pos,
			unsigned flags);
MUST_USE long task_write(struct task *t, struct file *file, struct iobuf *buf, off_t *pos,
			 unsigned flags);
