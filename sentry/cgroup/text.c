// An open control file. Its text is made when it is read from the start, and each write stands
// alone. The opener's rights count, so that it gains nothing by passing the file on.
#include <ctype.h>

#include "fs/vfs/snapshot.h"
#include "sentry/cgroup/internal.h"
#include "sentry/namespace/save.h"

struct control_text {
	struct cgroup_ns *ns;  // the opener's
	_Atomic uint64_t seen; // the count of its changes at the last read, plus one
	struct mutex lock;     // RANK_FILE_POS
	struct text text;
};

static const struct control_inode *control_of(const struct file *file)
{
	return container_of(file->layer, struct control_inode, inode);
}

static struct control_access access_of(const struct file *file)
{
	const struct control_inode *control = control_of(file);
	const struct control_text *open = file->private;
	return (struct control_access){ control->file, control->dir->cgroup, task_current(),
					file->cred, open->ns };
}

static long make_text(struct file *file)
{
	struct control_text *open = file->private;
	struct control_access access = access_of(file);
	if (!access.file->show || !access.task)
		return -EINVAL;
	if (access.file->measures_memory && access.cgroup == &access.task->container->root)
		access.memory = memory_measure(access.task);
	else if (access.file->measures_memory)
		TRY(cgroup_measure_memory(access.cgroup, &access.memory));
	text_free(&open->text);
	GUARD(&tasks_lock);
	if (!cgroup_has_file_locked(access.cgroup, access.file))
		return -ENODEV;
	open->seen = access.cgroup->changes[access.file->events] + 1;
	access.file->show(&access, &open->text);
	return open->text.failed ? -ENOMEM : 0;
}

static long control_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	struct control_text *open = file->private;
	GUARD(&open->lock);
	if (!pos || !open->text.len || open->text.failed)
		TRY(make_text(file));
	size_t start = MIN((size_t)pos, open->text.len);
	return start == open->text.len
		       ? 0
		       : iobuf_write(buf, open->text.data + start, open->text.len - start);
}

static char *strip(char *text)
{
	for (size_t len = strlen(text); len && isspace(text[len - 1]);)
		text[--len] = 0;
	while (isspace(*text))
		text++;
	return text;
}

static long control_pwrite(struct file *file, struct iobuf *buf, off_t *pos, bool append)
{
	struct control_access access = access_of(file);
	char text[ABI_PAGE + 1] = "";
	size_t len = buf->left;
	if (len > ABI_PAGE)
		return -E2BIG;
	if (iobuf_read(buf, text, len) != (long)len)
		return -EFAULT;
	GUARD(&tasks_lock);
	if (!cgroup_has_file_locked(access.cgroup, access.file))
		return -ENODEV;
	if (!access.file->store || !access.task)
		return -EINVAL;
	if (!access.file->is_delegatable &&
	    (!access.cgroup->parent || access.cgroup == access.ns->root))
		return -EPERM;
	TRY(len ? access.file->store(&access, strip(text)) : 0);
	return (long)len;
}

static uint32_t control_poll(struct file *file)
{
	const struct control_inode *control = control_of(file);
	const struct control_text *open = file->private;
	bool changed = open->seen != control->dir->cgroup->changes[control->file->events] + 1 ||
		       control->dir->inode.removed;
	return POLLIN | POLLRDNORM | POLLOUT | POLLWRNORM | (changed ? POLLPRI | POLLERR : 0);
}

static struct waitq *control_waitq(struct file *file)
{
	return &control_of(file)->dir->changed;
}

static void control_release(struct file *file)
{
	SCRATCH struct control_text *open = file->private;
	text_free(&open->text);
	cgroup_ns_put(open->ns);
}

static long attach(struct file *file, struct cgroup_ns *ns)
{
	static const struct file_ops ops = { .pread = control_pread,
					     .pwrite = control_pwrite,
					     .poll = control_poll,
					     .waitq = control_waitq,
					     .release = control_release,
					     .saved_as = &cgroup_text_kind };
	struct control_text *open = NEW(file->account, struct control_text);
	if (!open)
		return -ENOMEM;
	open->ns = cgroup_ns_get(ns);
	mutex_init(&open->lock, RANK_FILE_POS);
	open->text.account = file->account;
	file->private = open;
	file->ops = &ops;
	return 0;
}

long control_file_open(struct inode *inode, struct file *file)
{
	const struct task *t = task_current();
	TRY(control_of(file)->file->events ? cgroup_monitor_start() : 0);
	return t && t->ns ? attach(file, t->ns->cgroup) : -EACCES;
}

// A reader goes on in a new text.
static long code_text(struct snapshot *s, void **object, void *context)
{
	TRY(snapshot_file_fields(s, object));
	struct file *file = *object;
	struct control_text *open = file->private;
	struct cgroup_ns *ns = open ? open->ns : NULL;
	TRY(SNAP_CHECK(s, file->inode->ops->open == control_file_open));
	TRY(snapshot_object(s, &cgroup_ns_kind, &ns, NULL));
	if (s->loading)
		TRY(attach(file, ns));
	open = file->private;
	return SNAP(s, open->seen);
}

const struct snapshot_kind cgroup_text_kind = { "cgroup-text", &file_kind, code_text };
