#include "sentry/poll/event_file.h"

#include "fs/vfs/snapshot.h"
#include "sentry/task/fds.h"
#include "sentry/task/task.h"

long event_file_install(struct task *t, const char *name, const struct file_ops *ops, void *private,
			unsigned flags)
{
	struct anonymous_file spec = { .account = t->account,
				       .cred = t->cred,
				       .ops = ops,
				       .private = private,
				       .flags = O_RDWR | (int)(flags & O_NONBLOCK),
				       .name = name };
	OWNED(file) file = NULL;
	long result = file_new_anonymous(&spec, &file);
	if (!result)
		return fd_install(t, file, flags & O_CLOEXEC);
	mem_free(private);
	return result;
}

long event_file_seek(struct file *file, off_t offset, int whence)
{
	return 0;
}

long event_file_snapshot(struct snapshot *s, void **object, const struct file_ops *ops, size_t size)
{
	TRY(snapshot_file_fields(s, object));
	struct file *file = *object;
	TRY(SNAP_CHECK(s, !inode_type(file->inode)));
	if (s->loading && size && !(file->private = mem_alloc(s->account, size)))
		return -ENOMEM;
	file->ops = ops;
	return 0;
}
