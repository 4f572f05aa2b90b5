#include "sentry/file/io.h"

#include <linux/magic.h>

#include "sentry/socket/socket.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/signal.h"
#include "sentry/task/sleep.h"

static long count_io(long result, _Atomic uint64_t *calls, _Atomic uint64_t *bytes)
{
	atomic_fetch_add_explicit(calls, 1, memory_order_relaxed);
	if (result > 0)
		atomic_fetch_add_explicit(bytes, (uint64_t)result, memory_order_relaxed);
	return result;
}

long task_read(struct task *t, struct file *file, struct iobuf *buf, off_t *pos, unsigned flags)
{
	struct io_counters *counters = &t->io;
	struct file_io io = { .buf = buf, .pos = pos, .flags = flags, .sleep = task_sleep };
	long result = file_read(file, &io);
	return count_io(result, &counters->reads, &counters->read_bytes);
}

long task_write(struct task *t, struct file *file, struct iobuf *buf, off_t *pos, unsigned flags)
{
	struct io_counters *counters = &t->io;
	struct file_io io = { .buf = buf,
			      .pos = pos,
			      .flags = flags,
			      .size_limit = task_limit(t, RLIMIT_FSIZE),
			      .cred = t->cred,
			      .sleep = task_sleep };
	long result = file_write(file, &io);
	long magic = file->inode->fs->ops->magic;
	if (result > 0 && S_ISREG(file->inode->attr.mode) &&
	    (magic == V9FS_MAGIC || magic == OVERLAYFS_SUPER_MAGIC)) {
		counters->stored_bytes += (uint64_t)result;
		t->container->stored_bytes += (uint64_t)result;
	}
	// Of sockets, only a stream raises SIGPIPE.
	if (io.signal && (!socket_of(file) || socket_of(file)->type == SOCK_STREAM))
		signal_send_self(t, io.signal);
	return count_io(result, &counters->writes, &counters->written_bytes);
}
