// Locking: watches_lock covers every instance. An event leaves the queue before it is copied out.
#include "sentry/notify/inotify.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/text.h"
#include "fs/vfs/notify.h"
#include "sentry/notify/sigio.h"
#include "sentry/poll/event_file.h"
#include "sentry/published/published.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/path.h"

#define WATCH_BITS (IN_ALL_EVENTS | IN_ONESHOT | IN_EXCL_UNLINK)
#define REQUEST_BITS                                                                          \
	(WATCH_BITS | IN_UNMOUNT | IN_Q_OVERFLOW | IN_IGNORED | IN_ONLYDIR | IN_DONT_FOLLOW | \
	 IN_MASK_CREATE | IN_MASK_ADD | IN_ISDIR)

struct queued_event {
	struct list_node node;
	struct {
		int32_t wd;
		uint32_t mask, cookie, len;
	} head; // a struct inotify_event
	char name[];
};

struct inotify {
	struct account *account;
	struct waitq readable;
	struct tree watches; // by number
	size_t watch_count;
	int last_number;
	struct list events;
	size_t event_count, event_bytes;
};

struct inotify_watch {
	struct watch watch;
	struct tree_node number;
};

static size_t event_size(const struct queued_event *event)
{
	return sizeof event->head + event->head.len;
}

static struct queued_event *event_new(struct account *account, int number, uint32_t mask,
				      uint32_t cookie, const char *name)
{
	size_t len = name ? ALIGN_UP(strlen(name) + 1, sizeof(struct inotify_event)) : 0;
	struct queued_event *event = NEW_FLEX(account, struct queued_event, name, len);
	if (!event)
		return NULL;
	event->head = (__typeof__(event->head)){ number, mask, cookie, (uint32_t)len };
	if (name)
		memcpy(event->name, name, strlen(name) + 1);
	return event;
}

static void event_append_locked(struct inotify *inotify, struct queued_event *event)
{
	list_append(&inotify->events, &event->node);
	inotify->event_count++;
	inotify->event_bytes += event_size(event);
	waitq_wake(&inotify->readable, POLLIN | POLLRDNORM);
}

static void enqueue_locked(struct inotify *inotify, int number, uint32_t mask, uint32_t cookie,
			   const char *name)
{
	SCRATCH struct queued_event *event = NULL;
	if (inotify->event_count < INOTIFY_QUEUE_MAX)
		event = event_new(inotify->account, number, mask, cookie, name);
	const struct queued_event *last = ITEM_OF(inotify->events.last, struct queued_event, node);
	if (!event)
		event = event_new(&kernel_account, -1, IN_Q_OVERFLOW, 0, NULL);
	bool repeats = event && last && last->head.len == event->head.len &&
		       !memcmp(&last->head, &event->head, event_size(event));
	if (event && !repeats)
		event_append_locked(inotify, MOVE(event));
}

static int watch_number(struct watch *watch)
{
	return (int)container_of(watch, struct inotify_watch, watch)->number.key;
}

static void inotify_event(struct watch *watch, uint32_t mask, uint32_t cookie, const char *name)
{
	int number = mask == IN_Q_OVERFLOW ? -1 : watch_number(watch);
	enqueue_locked(watch->owner, number, mask, cookie, name);
}

static void inotify_ended(struct watch *watch)
{
	struct inotify *inotify = watch->owner;
	enqueue_locked(inotify, watch_number(watch), IN_IGNORED, 0, NULL);
	tree_remove(&inotify->watches, &container_of(watch, struct inotify_watch, watch)->number);
	inotify->watch_count--;
}

static long event_take(struct inotify *inotify, size_t room, struct queued_event **out)
{
	GUARD(&watches_lock);
	struct queued_event *event = LIST_FIRST_ITEM(&inotify->events, struct queued_event, node);
	if (!event)
		return -EAGAIN;
	if (event_size(event) > room)
		return -EINVAL;
	list_remove(&inotify->events, &event->node);
	inotify->event_count--;
	inotify->event_bytes -= event_size(event);
	*out = event;
	return (long)event_size(event);
}

static long inotify_read(struct file *file, struct iobuf *buf)
{
	for (long done = 0;;) {
		SCRATCH struct queued_event *event = NULL;
		long size = event_take(file->private, buf->left, &event);
		if (size < 0)
			return done ? done : size;
		if (iobuf_write(buf, &event->head, (size_t)size) != size)
			return -EFAULT;
		done += size;
	}
}

static size_t queued_bytes(struct file *file)
{
	GUARD(&watches_lock);
	return ((struct inotify *)file->private)->event_bytes;
}

static uint32_t inotify_poll(struct file *file)
{
	return queued_bytes(file) ? POLLIN | POLLRDNORM : 0;
}

static struct waitq *inotify_waitq(struct file *file)
{
	return &((struct inotify *)file->private)->readable;
}

static long inotify_ioctl(struct file *file, unsigned request, uint64_t value, struct iobuf *memory)
{
	if (request != FIONREAD)
		return -ENOTTY;
	return ioctl_put(memory, &(int){ (int)queued_bytes(file) }, sizeof(int));
}

static void inotify_show(struct file *file, struct text *out)
{
	struct inotify *inotify = file->private;
	GUARD(&watches_lock);
	TREE_FOR_EACH(entry, &inotify->watches, struct inotify_watch, number) {
		const struct attr *attr = &entry->watch.dentry->inode->attr;
		text_printf(out, "inotify wd:%x ino:%" PRIx64 " sdev:%lx mask:%x ignored_mask:0\n",
			    watch_number(&entry->watch), attr->ino, attr->dev, entry->watch.mask);
	}
}

static void inotify_release(struct file *file)
{
	SCRATCH struct inotify *inotify = file->private;
	ENDED_WATCHES(ended);
	GUARD(&watches_lock);
	TREE_FOR_EACH(entry, &inotify->watches, struct inotify_watch, number)
		watch_end_locked(&entry->watch, &ended);
	LIST_FOR_EACH(event, &inotify->events, struct queued_event, node)
		mem_free(event);
}

static const struct file_ops inotify_ops = {
	.read = inotify_read,
	.seek = event_file_seek,
	.poll = inotify_poll,
	.waitq = inotify_waitq,
	.ioctl = inotify_ioctl,
	.show_fdinfo = inotify_show,
	.release = inotify_release,
	.saved_as = &inotify_kind,
	.signals_readiness = true,
	.reads_singly = true,
};

long sys_inotify_init1(struct task *t, unsigned flags)
{
	if (flags & ~(IN_CLOEXEC | IN_NONBLOCK))
		return -EINVAL;
	SCRATCH struct inotify *inotify = NEW(t->account, struct inotify);
	if (!inotify)
		return -ENOMEM;
	inotify->account = t->account;
	waitq_init(&inotify->readable);
	OWNED(file) file = NULL;
	TRY(file_new_anonymous(&(struct anonymous_file){ .account = t->account,
							 .cred = t->cred,
							 .ops = &inotify_ops,
							 .flags = O_RDONLY | (int)flags,
							 .name = "anon_inode:inotify" },
			       &file));
	file->private = MOVE(inotify);
	return fd_install(t, file, flags & IN_CLOEXEC);
}

long sys_inotify_init(struct task *t)
{
	return sys_inotify_init1(t, 0);
}

static long inotify_watch(struct inotify *inotify, struct dentry *dentry, uint32_t mask)
{
	static const struct watch_ops ops = { inotify_event, inotify_ended };
	GUARD(&watches_lock);
	struct watch *known = watch_find_locked(dentry->inode, inotify);
	if (known) {
		if (mask & IN_MASK_CREATE)
			return -EEXIST;
		known->mask = (mask & IN_MASK_ADD ? known->mask : 0) | (mask & WATCH_BITS);
		return watch_number(known);
	}
	if (inotify->watch_count == INOTIFY_WATCHES_MAX || inotify->last_number == INT32_MAX)
		return -ENOSPC;
	SCRATCH struct inotify_watch *entry = NEW(inotify->account, struct inotify_watch);
	if (!entry)
		return -ENOMEM;
	entry->watch = (struct watch){ .ops = &ops, .owner = inotify, .mask = mask & WATCH_BITS };
	TRY(watch_add_locked(&entry->watch, inotify->account, dentry));
	tree_insert(&inotify->watches, &MOVE(entry)->number, (uint64_t)++inotify->last_number);
	inotify->watch_count++;
	return inotify->last_number;
}

long sys_inotify_add_watch(struct task *t, int fd, gaddr text, unsigned mask)
{
	if (!mask || mask & ~REQUEST_BITS)
		return -EINVAL;
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	if ((mask & IN_MASK_ADD && mask & IN_MASK_CREATE) || file->ops != &inotify_ops)
		return -EINVAL;
	OWNED_PATH(path);
	TRY(guest_path_resolve(t, AT_FDCWD, text, mask & IN_DONT_FOLLOW ? AT_SYMLINK_NOFOLLOW : 0,
			       &path));
	if (mask & IN_ONLYDIR && !inode_is_dir(path_inode(&path)))
		return -ENOTDIR;
	TRY(inode_permission(path_inode(&path), t->cred, R_OK));
	published_quiesce_all(); // so that the watch hears of no earlier close
	long number = TRY(inotify_watch(file->private, path.dentry, mask));
	published_revoke_all(); // and of each later call at once
	notify_watches_changed(path_inode(&path));
	return number;
}

long sys_inotify_rm_watch(struct task *t, int fd, int number)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	if (file->ops != &inotify_ops)
		return -EINVAL;
	struct inotify *inotify = file->private;
	ENDED_WATCHES(ended);
	GUARD(&watches_lock);
	struct tree_node *node = tree_find(&inotify->watches, (uint64_t)number);
	if (!node)
		return -EINVAL;
	watch_end_locked(&container_of(node, struct inotify_watch, number)->watch, &ended);
	return 0;
}

static void directory_event(struct watch *watch, uint32_t mask, uint32_t cookie, const char *name)
{
	struct file_owner *owner = ((struct file *)watch->owner)->owner;
	owner->notify(owner, POLL_MSG);
}

static const struct watch_ops directory_watch_ops = { .event = directory_event };

static long directory_watch(struct task *t, int fd, struct file *file, unsigned events)
{
	uint32_t mask =
		(events & DN_ACCESS ? IN_ACCESS : 0) | (events & DN_MODIFY ? IN_MODIFY : 0) |
		(events & DN_CREATE ? IN_CREATE | IN_MOVED_TO : 0) |
		(events & DN_DELETE ? IN_DELETE | IN_MOVED_FROM : 0) |
		(events & DN_RENAME ? NOTIFY_RENAMED : 0) | (events & DN_ATTRIB ? IN_ATTRIB : 0);
	if (mask && !inode_is_dir(file->inode))
		return -ENOTDIR;
	if (mask)
		TRY(sigio_claim(t, file, fd));
	ENDED_WATCHES(ended);
	GUARD(&watches_lock);
	struct watch *known = watch_find_locked(file->inode, file);
	if (!mask) {
		if (known)
			watch_end_locked(known, &ended);
		return 0;
	}
	if (known) {
		known->mask = (known->mask | mask) & ~(events & DN_MULTISHOT ? IN_ONESHOT : 0);
		return 0;
	}
	struct watch *watch = NEW(t->account, struct watch);
	if (!watch)
		return -ENOMEM;
	*watch = (struct watch){ &directory_watch_ops, file,
				 .mask = mask | (events & DN_MULTISHOT ? 0 : IN_ONESHOT) };
	long result = watch_add_locked(watch, t->account, file->path.dentry);
	if (result < 0)
		mem_free(watch);
	return result;
}

long directory_notify(struct task *t, int fd, struct file *file, unsigned events)
{
	TRY(directory_watch(t, fd, file, events));
	published_revoke_all();
	return 0;
}

static long code_inotify(struct snapshot *s, void **object, void *context)
{
	TRY(event_file_snapshot(s, object, &inotify_ops, sizeof(struct inotify)));
	struct inotify *inotify = ((struct file *)*object)->private;
	if (s->loading) {
		inotify->account = s->account;
		waitq_init(&inotify->readable);
	}
	GUARD(&watches_lock);
	struct list_node *node = inotify->events.first;
	for (; TRY(snapshot_flag(s, node)); node = node ? node->next : NULL) {
		struct queued_event *event = ITEM_OF(node, struct queued_event, node);
		__auto_type head = event ? event->head : (__typeof__(event->head)){ 0 };
		const char *name = head.len ? event->name : "";
		TRY(SNAP(s, head.wd, head.mask, head.cookie)
			    ?: snapshot_string(s, &name, ABI_NAME_MAX));
		if (s->loading)
			enqueue_locked(inotify, head.wd, head.mask, head.cookie,
				       *name ? name : NULL);
	}
	return 0;
}

// With a reference. The host's events may end a watch at any time.
static struct dentry *next_watched(struct inotify *inotify, int *number, uint32_t *mask)
{
	GUARD(&watches_lock);
	struct inotify_watch *entry =
		ITEM_OF(tree_at_least(&inotify->watches, (uint64_t)*number + 1),
			struct inotify_watch, number);
	if (!entry)
		return NULL;
	*number = watch_number(&entry->watch);
	*mask = entry->watch.mask;
	return dentry_get(entry->watch.dentry);
}

static long finish_inotify(struct snapshot *s, void *object)
{
	struct inotify *inotify = ((struct file *)object)->private;
	for (int number = 0;;) {
		uint32_t mask = 0;
		OWNED(dentry) held = s->loading ? NULL : next_watched(inotify, &number, &mask);
		if (!TRY(snapshot_flag(s, held)))
			break;
		struct dentry *dentry = held;
		TRY(SNAP(s, number, mask) ?: snapshot_dentry(s, &dentry));
		if (!s->loading)
			continue;
		TRY(SNAP_CHECK(s, number > inotify->last_number));
		inotify->last_number = number - 1;
		TRY(inotify_watch(inotify, dentry, mask & WATCH_BITS));
		notify_watches_changed(dentry->inode);
	}
	int highest = inotify->last_number;
	TRY(SNAP(s, inotify->last_number));
	return SNAP_CHECK(s, inotify->last_number >= highest);
}

const struct snapshot_kind inotify_kind = { "inotify", &file_kind, code_inotify, finish_inotify };

long directory_notify_snapshot(struct snapshot *s, struct file *file)
{
	GUARD(&watches_lock);
	struct watch *watch = watch_find_locked(file->inode, file);
	uint32_t mask = watch ? watch->mask : 0;
	TRY(SNAP(s, mask));
	if (!s->loading || !mask)
		return 0;
	if (!(watch = NEW(s->account, struct watch)))
		return -ENOMEM;
	TRY(SNAP_CHECK(s, inode_is_dir(file->inode) && !(file->flags & O_PATH)));
	*watch = (struct watch){ &directory_watch_ops, file, .mask = mask };
	return watch_add_locked(watch, s->account, file->path.dentry);
}
