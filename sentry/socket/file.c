// A socket's open file.
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "fs/vfs/snapshot.h"
#include "net/core/save.h"
#include "net/save.h"
#include "sentry/fd/fdtable.h"
#include "sentry/socket/socket.h"
#include "sentry/task/sleep.h"
#include "sentry/task/task.h"

static struct message message_of(const struct file *file, struct iobuf *buf)
{
	return (struct message){ .data = buf,
				 .flags = file->flags & O_NONBLOCK ? MSG_DONTWAIT : 0,
				 .continued = buf->done > 0 };
}

static long read_socket(struct file *file, struct iobuf *buf)
{
	if (!buf->left)
		return 0;
	CLEANUP(message_clear) struct message message = message_of(file, buf);
	return socket_receive(file->private, &message);
}

static long peek_socket(struct file *file, struct iobuf *buf, bool *ends)
{
	struct socket *socket = file->private;
	GUARD(&socket->receive_lock);
	return socket->ops->peek ? socket->ops->peek(socket, buf, ends) : -EOPNOTSUPP;
}

static void drop_from_socket(struct file *file, size_t len)
{
	struct socket *socket = file->private;
	GUARD(&socket->receive_lock);
	socket->ops->drop(socket, len);
}

static long write_socket(struct file *file, struct iobuf *buf)
{
	struct message message = message_of(file, buf);
	return socket_send_as(task_current(), file->private, &message);
}

static uint32_t poll_socket(struct file *file)
{
	return socket_poll(file->private);
}

static struct waitq *events_of(struct file *file)
{
	return &socket_of(file)->events;
}

static int64_t timeout_of(struct file *file, bool write)
{
	const struct socket_options *options = &socket_of(file)->options;
	return write ? READ_ONCE(options->send_timeout) : READ_ONCE(options->receive_timeout);
}

static long control_socket(struct file *file, unsigned request, uint64_t value,
			   struct iobuf *memory)
{
	if (request == SIOCGSTAMP_OLD || request == SIOCGSTAMP_NEW || request == SIOCGSTAMPNS_OLD ||
	    request == SIOCGSTAMPNS_NEW) {
		int64_t time;
		TRY(socket_last_stamp(file->private, &time));
		struct timespec stamp = timespec_of(time);
		if (request == SIOCGSTAMP_OLD || request == SIOCGSTAMP_NEW)
			stamp.tv_nsec /= MICROSECOND; // which makes it a timeval
		return ioctl_put(memory, &stamp, sizeof stamp);
	}
	if (request != SIOCINQ && request != SIOCOUTQ && request != SIOCOUTQNSD &&
	    request != SIOCATMARK)
		return interface_ioctl(task_current(), socket_of(file)->ns, request,
				       gaddr_of(value));
	int count = (int)TRY(socket_measure(file->private, request));
	return ioctl_put(memory, &count, sizeof count);
}

static long map_socket(struct file *file, bool may_write, struct host_file **out)
{
	struct socket *socket = file->private;
	return !socket->ops->map ? -ENODEV : may_write ? socket->ops->map(socket, out) : -EINVAL;
}

// SO_LINGER: waits until the peer has acknowledged all, but not for a task that is exiting. A
// socket with unread data is about to be reset.
static void linger(struct socket *socket)
{
	struct linger wish = socket->options.linger;
	const struct task *t = task_current();
	if (!wish.l_onoff || !wish.l_linger || socket->protocol != IPPROTO_TCP ||
	    socket->type != SOCK_STREAM || !t || !t->fds || mirror_is_settling ||
	    socket_measure(socket, SIOCINQ) != 0)
		return;
	int64_t deadline = deadline_after(wish.l_linger * SECOND);
	WAITING_ON(&socket->events, WAIT_ANY_EVENT);
	IGNORE(socket_shutdown(socket, SHUT_RDWR));
	while (socket_measure(socket, SIOCOUTQ) > 0 && task_sleep(deadline) == 0)
		continue;
}

static void release_socket(struct file *file)
{
	linger(file->private);
	socket_put(file->private);
}

static const struct file_ops socket_file_ops = {
	.read = read_socket,
	.write = write_socket,
	.peek = peek_socket,
	.drop = drop_from_socket,
	.poll = poll_socket,
	.waitq = events_of,
	.exclusive_waits = POLLIN,
	.timeout = timeout_of,
	.ioctl = control_socket,
	.map = map_socket,
	.release = release_socket,
	.saved_as = &socket_file_kind,
};

long socket_file_new(struct task *t, struct socket *socket, int flags, struct file **out)
{
	struct anonymous_file spec = { .account = t->account,
				       .cred = t->cred,
				       .ops = &socket_file_ops,
				       .private = socket,
				       .flags = O_RDWR | (flags & SOCK_NONBLOCK),
				       .name = "socket:",
				       .mode = S_IFSOCK | 0777 };
	long result = file_new_anonymous(&spec, out);
	if (result < 0) {
		socket_put(socket);
		return result;
	}
	WRITE_ONCE(socket->inode, (*out)->inode->attr.ino);
	return 0;
}

struct socket *socket_of(const struct file *file)
{
	return file->ops == &socket_file_ops ? file->private : NULL;
}

long socket_file_get(struct task *t, int fd, struct file **out)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	if (!socket_of(file))
		return -ENOTSOCK;
	*out = MOVE(file);
	return 0;
}

static long code_socket_file(struct snapshot *s, void **object, void *context)
{
	TRY(snapshot_file_fields(s, object));
	struct file *file = *object;
	struct socket *socket = file->private;
	struct net_ns *ns = socket && socket->family != AF_UNIX ? socket->ns : NULL;
	TRY(snapshot_optional(s, &net_ns_kind, &ns, NULL));
	TRY(ns ? net_ns_snapshot(s, ns) : 0);
	TRY(snapshot_object(s, ns ? &any_socket_kind : &unix_socket_kind, &socket, NULL));
	if (!s->loading)
		return 0;
	TRY(SNAP_CHECK(s, socket_is_unowned(socket) && inode_type(file->inode) == S_IFSOCK &&
				  file->inode->attr.ino && !(file->flags & O_PATH)));
	WRITE_ONCE(socket->inode, file->inode->attr.ino);
	file->private = socket;
	file->ops = &socket_file_ops;
	return 0;
}

const struct snapshot_kind socket_file_kind = { "socket", &file_kind, code_socket_file };
