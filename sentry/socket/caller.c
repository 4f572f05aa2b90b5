// What net/ is told of the task that calls it, and how that task waits.
#include <linux/netlink.h>

#include <linux/magic.h>

#include "net/namespace.h"
#include "sentry/fd/fdtable.h"
#include "sentry/published/published.h"
#include "sentry/socket/socket.h"
#include "sentry/task/sleep.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/path.h"

static void hold_pid(void *pid)
{
	pid_get(pid);
}

static void drop_pid(void *pid)
{
	pid_put(pid);
}

struct handle handle_of_pid(struct pid *pid)
{
	static const struct handle_ops ops = { .get = hold_pid, .put = drop_pid };
	return (struct handle){ pid, &ops };
}

static void hold_file(void *file)
{
	file_get(file);
}

static void drop_file(void *file)
{
	file_put(file);
}

static int64_t count_file(void *file)
{
	return ((struct file *)file)->ref.count;
}

struct handle handle_of_file(struct file *file)
{
	static const struct handle_ops ops = { hold_file, drop_file, count_file };
	return (struct handle){ file, &ops };
}

static void drop_dentry(void *dentry)
{
	dentry_put(dentry);
}

static const void *identify_dentry(void *dentry)
{
	return inode_endpoint(((struct dentry *)dentry)->inode);
}

// Holding the name keeps the cache from making a second inode for the node.
struct handle handle_of_node(struct dentry *dentry)
{
	static const struct handle_ops ops = { .put = drop_dentry, .identity = identify_dentry };
	return (struct handle){ dentry_get(dentry), &ops };
}

static long create_node(const struct socket_caller *caller, const char *text, struct handle *out)
{
	struct pathname name = pathname_of(task_current(), text);
	OWNED_PATH(path);
	struct new_inode node = { .mode = S_IFSOCK | caller->node_mode,
				  .rdev = (dev_t)caller->node_type,
				  .open_flags = -1 };
	TRY(path_make(&name, node, &path));
	*out = handle_of_node(path.dentry);
	return 0;
}

static long find_node(const struct socket_caller *caller, const char *text, struct handle *out)
{
	struct pathname name = pathname_of(task_current(), text);
	OWNED_PATH(path);
	TRY(path_resolve(&name, WALK_FOLLOW, &path));
	TRY(inode_permission(path_inode(&path), caller->cred, W_OK));
	*out = handle_of_node(path.dentry);
	return 0;
}

static void remove_node(const struct socket_caller *caller, const char *text)
{
	struct pathname name = pathname_of(task_current(), text);
	IGNORE(path_unlink(&name));
}

static void drop_net_ns(void *ns)
{
	net_ns_put(ns);
}

static long net_ns_of_pid(struct task *t, pid_t number, struct net_ns **out)
{
	GUARD(&tasks_lock);
	const struct pid *pid = pid_find_locked(task_pid_ns(t), number);
	if (!pid || !pid->task || !pid->task->ns)
		return -ESRCH;
	*out = net_ns_get(pid->task->ns->net);
	return 0;
}

// Of the files of namespaces, only a network's has `private`.
static long net_ns_of_fd(struct task *t, int fd, struct net_ns **out)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	if (file->inode->fs->ops->magic != NSFS_MAGIC || !file->private)
		return -EINVAL;
	*out = net_ns_get(file->private);
	return 0;
}

static long find_net_ns(bool by_pid, int number, struct handle *out)
{
	static const struct handle_ops ops = { .put = drop_net_ns };
	struct net_ns *ns;
	TRY((by_pid ? net_ns_of_pid : net_ns_of_fd)(task_current(), number, &ns));
	*out = (struct handle){ ns, &ops };
	return 0;
}

struct socket_caller socket_caller_of(struct task *t)
{
	static const struct path_ops paths = { create_node, find_node, remove_node };
	return (struct socket_caller){ .account = t->account,
				       .cred = t->cred,
				       .process = handle_of_pid(t->process->pid),
				       .pid = pid_number(t->process->pid, task_pid_ns(t)),
				       .paths = &paths,
				       .find_net_ns = find_net_ns };
}

long socket_send_as(struct task *t, struct socket *socket, struct message *message)
{
	if (socket->family == AF_NETLINK && socket->protocol == NETLINK_SOCK_DIAG)
		published_quiesce_all(); // the queues that it lists still hold what stubs have read
	struct socket_caller caller = socket_caller_of(t);
	return socket_send(socket, &caller, message);
}

struct ucred sender_show(struct task *t, struct sender sender)
{
	return (struct ucred){ pid_number(sender.process.object, task_pid_ns(t)),
			       cred_show_uid(t->cred, sender.uid),
			       cred_show_gid(t->cred, sender.gid) };
}

long socket_address_fetch(struct task *t, gaddr address, int len, struct socket_address *out)
{
	if (len < 0 || (size_t)len > sizeof out->bytes)
		return -EINVAL;
	out->len = (socklen_t)len;
	memset(out->bytes, 0, sizeof out->bytes);
	return len ? copy_in(t, out->bytes, address, out->len) : 0;
}

long socket_address_store(struct task *t, const struct socket_address *address, gaddr buffer,
			  int room, gaddr len)
{
	if (room < 0)
		return -EINVAL;
	if (room && address->len)
		TRY(copy_out(t, buffer, address->bytes, MIN((socklen_t)room, address->len)));
	return copy_out(t, len, &address->len, sizeof address->len);
}

struct socket_wait socket_wait_of(struct file *file, int flags, uint32_t events)
{
	struct socket *socket = socket_of(file);
	bool may_sleep = !(flags & MSG_DONTWAIT) && !(file->flags & O_NONBLOCK);
	int64_t timeout = events & POLLOUT ? READ_ONCE(socket->options.send_timeout)
					   : READ_ONCE(socket->options.receive_timeout);
	// A send may need more room than the next, and a peek more data.
	bool is_exclusive = events == POLLIN && !(flags & MSG_PEEK);
	return (struct socket_wait){ .entry = { .events = events | POLLERR | POLLHUP,
						.is_exclusive = is_exclusive },
				     .socket = socket,
				     .timeout = may_sleep ? timeout : 0 };
}

// The first call only joins the queue, since the socket may have become ready before that.
long socket_wait(struct socket_wait *wait)
{
	if (!wait->timeout)
		return -EAGAIN;
	if (!wait->entry.queue) {
		wait->deadline =
			wait->timeout == NEVER ? NEVER : call_deadline_after(wait->timeout);
		wait->entry.waiter = waiter_current();
		waitq_add(&wait->socket->events, &wait->entry);
		return 0;
	}
	long result = task_sleep(wait->deadline);
	if (result == -ETIMEDOUT)
		return -EAGAIN;
	return result == -ERESTARTSYS && wait->timeout != NEVER ? -EINTR : result;
}

void socket_wait_end(struct socket_wait *wait)
{
	waitq_remove(&wait->entry);
}
