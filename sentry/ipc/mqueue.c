// Sending to, receiving from and watching a POSIX message queue.
#include "sentry/ipc/mqueue.h"

#include <stdio.h>

#include "fs/vfs/snapshot.h"
#include "net/netlink/netlink.h"
#include "sentry/socket/socket.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"
#include "sentry/task/save.h"
#include "sentry/task/signal.h"
#include "sentry/task/sleep.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/timespec.h"

enum { PRIORITIES = 32768 };
// As on Linux, each message in or out is an edge for readers and writers alike.
enum { ANY_CHANGE = POLLIN | POLLRDNORM | POLLOUT | POLLWRNORM };
enum cookie_reason { COOKIE_WOKEN = 1, COOKIE_REMOVED };

struct mqueue_message {
	struct tree_node node; // its key falls as the priority rises
	size_t len;
	char text[];
};

static struct mqueue *queue_of(const struct file *file)
{
	return container_of(file->layer, struct mqueue, inode);
}

void mqueue_drop_messages(struct mqueue *queue)
{
	TREE_FOR_EACH(message, &queue->messages, struct mqueue_message, node) {
		tree_remove(&queue->messages, &message->node);
		mem_free(message);
	}
}

// Ends a notice that is in no queue. Hold no lock.
static void notice_end(struct mqueue_notice *notice, enum cookie_reason reason)
{
	OWNED(pid) process = MOVE(notice->process);
	OWNED(file) socket = MOVE(notice->socket);
	notice->cookie[sizeof notice->cookie - 1] = reason;
	if (socket && process)
		netlink_deliver(socket_of(socket), notice->cookie, sizeof notice->cookie);
}

static void notice_cancel(struct mqueue_notice *notice)
{
	notice_end(notice, COOKIE_REMOVED);
}

#define NOTICE(name) CLEANUP(notice_cancel) struct mqueue_notice name = { NULL }

static void notice_fire(struct task *sender, struct mqueue_notice *notice)
{
	if (notice->process && notice->kind == SIGEV_SIGNAL && notice->signal) {
		GUARD(&tasks_lock);
		struct task *target = notice->process->task;
		siginfo_t info = siginfo_from_kernel(notice->signal);
		info.si_code = SI_MESGQ;
		info.si_value = notice->value;
		if (target) {
			info.si_pid = pid_number(sender->process->pid, task_pid_ns(target));
			info.si_uid = cred_show_uid(target->cred, sender->cred->uid);
			signal_send_process_locked(target->process, &info);
		}
	}
	notice_end(notice, COOKIE_WOKEN);
}

static long queue_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	struct mqueue *queue = queue_of(file);
	GUARD(&queue->lock);
	const struct mqueue_notice *notice = &queue->notice;
	char line[96];
	int len = snprintf(line, sizeof line,
			   "QSIZE:%-10ld NOTIFY:%-5d SIGNO:%-5d NOTIFY_PID:%-6d\n", queue->bytes,
			   notice->kind, notice->kind == SIGEV_SIGNAL ? notice->signal : 0,
			   pid_number(notice->process, task_pid_ns(task_current())));
	return pos < len ? iobuf_write(buf, line + pos, (size_t)(len - pos)) : 0;
}

static uint32_t queue_poll(struct file *file)
{
	const struct mqueue *queue = queue_of(file);
	long count = READ_ONCE(queue->count);
	return (count ? POLLIN | POLLRDNORM : 0) |
	       (count < queue->capacity && !queue->pressure.stalled ? POLLOUT | POLLWRNORM : 0);
}

static struct waitq *queue_waitq(struct file *file)
{
	return &queue_of(file)->changed;
}

static long queue_flush(struct file *file)
{
	struct mqueue *queue = queue_of(file);
	const struct task *t = task_current();
	NOTICE(cancelled);
	GUARD(&queue->lock);
	if (t && queue->notice.process == t->process->pid)
		SWAP(queue->notice, cancelled);
	return 0;
}

static void queue_close(struct file *file)
{
	struct mqueue *queue = queue_of(file);
	NOTICE(cancelled);
	GUARD(&queue->lock);
	if (queue->notice.via == file)
		SWAP(queue->notice, cancelled);
}

const struct file_ops mqueue_file_ops = {
	.pread = queue_pread,
	.poll = queue_poll,
	.waitq = queue_waitq,
	.flush = queue_flush,
	.release = queue_close,
	.reads_singly = true,
};

static long name_fetch(struct task *t, gaddr name_at, char name[ABI_NAME_MAX + 1])
{
	return copy_string_in(t, name, name_at, ABI_NAME_MAX + 1) ?: -ENOENT;
}

long sys_mq_open(struct task *t, gaddr name_at, unsigned flags, unsigned mode, gaddr attributes_at)
{
	struct mqueue_attributes attributes;
	bool has_attributes = !gaddr_is_null(attributes_at);
	if (has_attributes)
		TRY(copy_in(t, &attributes, attributes_at, sizeof attributes));
	char name[ABI_NAME_MAX + 1];
	TRY(name_fetch(t, name_at, name));
	int fd = (int)TRY(fd_reserve(t, 0));
	OWNED(file) file = NULL;
	long result =
		mqueue_open(t, name, (int)flags, mode, has_attributes ? &attributes : NULL, &file);
	fd_commit(t->fds, fd, file, true);
	return result < 0 ? result : fd;
}

long sys_mq_unlink(struct task *t, gaddr name_at)
{
	char name[ABI_NAME_MAX + 1];
	TRY(name_fetch(t, name_at, name));
	return mqueue_unlink(t, name);
}

static struct file *queue_file(struct task *t, int fd)
{
	OWNED(file) file = fd_get(t->fds, fd);
	return file && file->ops == &mqueue_file_ops ? MOVE(file) : NULL;
}

static long deadline_fetch(struct task *t, gaddr time_at, int64_t *out)
{
	int64_t when = NEVER;
	if (!gaddr_is_null(time_at))
		TRY(timespec_fetch(t, time_at, &when));
	*out = when == NEVER ? NEVER : deadline_at(CLOCK_REALTIME, when);
	return 0;
}

// -EAGAIN if the queue is full, or memory is. Moves a notice that is due to `due`.
static long try_send(struct task *t, struct mqueue *queue, struct mqueue_message **message,
		     unsigned priority, struct mqueue_notice *due)
{
	GUARD(&queue->lock);
	if (queue->count == queue->capacity)
		return -EAGAIN;
	struct buffer_request request = { t->account, USE_MESSAGES,
					  sizeof **message + (*message)->len, !queue->count };
	if (!buffer_room(request))
		return backpressure_stall(&queue->pressure, &queue->changed, request);
	if (queue->count == queue->sleeping_receivers)
		SWAP(queue->notice, *due);
	queue->count++;
	queue->bytes += (long)(*message)->len;
	tree_insert(&queue->messages, &MOVE(*message)->node, PRIORITIES - priority);
	waitq_wake(&queue->changed, ANY_CHANGE);
	return 0;
}

long sys_mq_timedsend(struct task *t, int fd, gaddr text, size_t len, unsigned priority,
		      gaddr time_at)
{
	int64_t deadline;
	TRY(deadline_fetch(t, time_at, &deadline));
	if (priority >= PRIORITIES)
		return -EINVAL;
	OWNED(file) file = queue_file(t, fd);
	if (!file || !file->writable)
		return -EBADF;
	struct mqueue *queue = queue_of(file);
	if (len > (size_t)queue->message_size)
		return -EMSGSIZE;
	SCRATCH struct mqueue_message *message =
		mem_alloc_data(t->account, USE_MESSAGES, sizeof *message + len);
	if (!message)
		return -ENOMEM;
	*message = (struct mqueue_message){ .len = len };
	TRY(copy_in(t, message->text, text, len));
	NOTICE(due);
	WAITING_ON(&queue->changed, POLLOUT);
	while (try_send(t, queue, &message, priority, &due) < 0)
		TRY(file->flags & O_NONBLOCK ? -EAGAIN : task_sleep(deadline));
	notice_fire(t, &due);
	return 0;
}

static struct mqueue_message *try_receive(struct mqueue *queue, bool was_sleeping, bool will_sleep)
{
	GUARD(&queue->lock);
	struct mqueue_message *message =
		ITEM_OF(tree_at_least(&queue->messages, 0), struct mqueue_message, node);
	queue->sleeping_receivers += (!message && will_sleep) - was_sleeping;
	if (!message)
		return NULL;
	tree_remove(&queue->messages, &message->node);
	queue->count--;
	queue->bytes -= (long)message->len;
	backpressure_release(&queue->pressure);
	waitq_wake(&queue->changed, ANY_CHANGE);
	return message;
}

long sys_mq_timedreceive(struct task *t, int fd, gaddr buffer, size_t size, gaddr priority_at,
			 gaddr time_at)
{
	int64_t deadline;
	TRY(deadline_fetch(t, time_at, &deadline));
	OWNED(file) file = queue_file(t, fd);
	if (!file || !file->readable)
		return -EBADF;
	struct mqueue *queue = queue_of(file);
	if (size < (size_t)queue->message_size)
		return -EMSGSIZE;
	WAITING_EXCLUSIVELY_IF(true, &queue->changed, POLLIN);
	long obstacle = file->flags & O_NONBLOCK ? -EAGAIN : 0;
	SCRATCH struct mqueue_message *message = try_receive(queue, false, !obstacle);
	while (!message) {
		TRY(obstacle);
		obstacle = task_sleep(deadline);
		message = try_receive(queue, true, !obstacle);
	}
	unsigned priority = PRIORITIES - (unsigned)message->node.key;
	if (!gaddr_is_null(priority_at))
		TRY(copy_out(t, priority_at, &priority, sizeof priority));
	return copy_out(t, buffer, message->text, message->len) ?: (long)message->len;
}

static long notice_fetch(struct task *t, gaddr event_at, struct mqueue_notice *out)
{
	struct sigevent event;
	TRY(copy_in(t, &event, event_at, sizeof event));
	out->kind = event.sigev_notify;
	out->signal = event.sigev_signo;
	out->value = event.sigev_value;
	if (out->kind == SIGEV_SIGNAL)
		return out->signal <= 0 || out->signal > ABI_NSIG ? -EINVAL : 0;
	if (out->kind != SIGEV_THREAD)
		return out->kind == SIGEV_NONE ? 0 : -EINVAL;
	TRY(copy_in(t, out->cookie, gaddr_of((uintptr_t)out->value.sival_ptr), sizeof out->cookie));
	out->socket = fd_get(t->fds, event.sigev_signo);
	if (!out->socket)
		return -EBADF;
	const struct socket *socket = socket_of(out->socket);
	return !socket ? -ENOTSOCK : socket->family == AF_NETLINK ? 0 : -EINVAL;
}

long sys_mq_notify(struct task *t, int fd, gaddr event_at)
{
	NOTICE(notice);
	if (!gaddr_is_null(event_at))
		TRY(notice_fetch(t, event_at, &notice));
	OWNED(file) file = queue_file(t, fd);
	if (!file)
		return -EBADF;
	struct mqueue *queue = queue_of(file);
	GUARD(&queue->lock);
	const struct pid *holder = queue->notice.process;
	if (gaddr_is_null(event_at)) {
		if (holder == t->process->pid)
			SWAP(queue->notice, notice);
		return 0;
	}
	if (holder && READ_ONCE(holder->task))
		return -EBUSY;
	notice.process = pid_get(t->process->pid);
	notice.via = file;
	SWAP(queue->notice, notice);
	return 0;
}

long sys_mq_getsetattr(struct task *t, int fd, gaddr wanted_at, gaddr old_at)
{
	struct mqueue_attributes wanted = { 0 };
	if (!gaddr_is_null(wanted_at))
		TRY(copy_in(t, &wanted, wanted_at, sizeof wanted));
	if (wanted.flags & ~O_NONBLOCK)
		return -EINVAL;
	OWNED(file) file = queue_file(t, fd);
	if (!file)
		return -EBADF;
	const struct mqueue *queue = queue_of(file);
	struct mqueue_attributes old = { file->flags & O_NONBLOCK, queue->capacity,
					 queue->message_size, READ_ONCE(queue->count) };
	if (wanted.flags)
		file->flags |= O_NONBLOCK;
	else if (!gaddr_is_null(wanted_at))
		file->flags &= ~O_NONBLOCK;
	return gaddr_is_null(old_at) ? 0 : copy_out(t, old_at, &old, sizeof old);
}

long mqueue_messages_snapshot(struct snapshot *s, struct mqueue *queue)
{
	struct tree_node *node = tree_at_least(&queue->messages, 0);
	for (; TRY(snapshot_flag(s, node)); node = node ? tree_next(node) : NULL) {
		struct mqueue_message *message = ITEM_OF(node, struct mqueue_message, node);
		const void *text = message ? message->text : NULL;
		size_t len = message ? message->len : 0;
		uint64_t priority = message ? PRIORITIES - node->key : 0;
		TRY(SNAP(s, priority)
			    ?: snapshot_span(s, &text, &len, (size_t)queue->message_size));
		if (message)
			continue;
		TRY(SNAP_CHECK(s, priority < PRIORITIES && queue->count < queue->capacity));
		if (!(message = mem_alloc_data(s->account, USE_MESSAGES, sizeof *message + len)))
			return -ENOMEM;
		*message = (struct mqueue_message){ .len = len };
		memcpy(message->text, text, len);
		queue->count++;
		queue->bytes += (long)len;
		tree_insert(&queue->messages, &message->node, PRIORITIES - priority);
	}
	return 0;
}

long mqueue_notice_snapshot(struct snapshot *s, void *queue)
{
	struct mqueue_notice notice = ((struct mqueue *)queue)->notice;
	TRY(snapshot_held_pid(s, &notice.process));
	if (!notice.process)
		return 0;
	struct file *via = (struct file *)notice.via;
	uintptr_t value = (uintptr_t)notice.value.sival_ptr;
	TRY(snapshot_file(s, &via) ?: SNAP(s, notice.kind, notice.signal, value));
	TRY(SNAP_CHECK(s, via->ops == &mqueue_file_ops && queue_of(via) == queue &&
				  (notice.kind != SIGEV_SIGNAL || signal_is_valid(notice.signal))));
	if (notice.kind == SIGEV_THREAD) {
		TRY(snapshot_file(s, &notice.socket)
			    ?: snapshot_bytes(s, notice.cookie, sizeof notice.cookie));
		TRY(SNAP_CHECK(s, socket_of(notice.socket) &&
					  socket_of(notice.socket)->family == AF_NETLINK));
	}
	if (!s->loading)
		return 0;
	notice.via = via;
	notice.value.sival_ptr = (void *)value;
	notice.socket = notice.socket ? file_get(notice.socket) : NULL;
	queue_of(via)->notice = notice;
	return 0;
}
