// A notification belongs to the task that waits for its answer. A descriptor that the supervisor
// adds is installed by that task too, under its own limit.
//
// A signal withdraws the notification, and the call is made again if it is restarted. A freeze cuts
// the call short too, but leaves the notification for the call to find when it is served again.
//
// Locking: listener.lock covers the notifications, and is dropped to install a descriptor.
#include "sentry/seccomp/listener.h"

#include <sys/ioctl.h>

#include "platform/shortcuts.h"
#include "sentry/poll/event_file.h"
#include "sentry/task/fds.h"
#include "sentry/task/sleep.h"
#include "sentry/uaccess/copy.h"

#define IOCTL_ID_VALID_OLD SECCOMP_IOR(2, uint64_t)
#define IOCTL_SET_FLAGS SECCOMP_IOW(4, uint64_t)
#define FLAG_SYNC_WAKE_UP 1U

// On the supervisor's stack.
struct addition {
	struct list_node node; // until the task has taken it
	struct seccomp_notif_addfd asked;
	struct file *file;
	struct waiter *supervisor;
	bool is_done;
	long result;
};

static bool was_read(const struct notification *n)
{
	return !n->unread_node.height;
}

static struct notification *find_locked(struct listener *listener, uint64_t id)
{
	return ITEM_OF(tree_find(&listener->notifications, id), struct notification, node);
}

static void sleep_locked(struct listener *listener, long (*sleep)(int64_t), long *result)
{
	mutex_unlock(&listener->lock);
	*result = sleep(NEVER);
	mutex_lock(&listener->lock);
}

static void end_addition_locked(struct notification *n, struct addition *addition, long result)
{
	list_remove(&n->additions, &addition->node);
	addition->result = result;
	addition->is_done = true;
	waiter_wake(addition->supervisor);
}

static long install(struct task *t, const struct addition *addition)
{
	const struct seccomp_notif_addfd *asked = &addition->asked;
	if (!(asked->flags & SECCOMP_ADDFD_FLAG_SETFD))
		return fd_install(t, addition->file, asked->newfd_flags);
	return asked->newfd < task_limit(t, RLIMIT_NOFILE)
		       ? fd_install_at(t->fds, (int)asked->newfd, addition->file,
				       asked->newfd_flags)
		       : -EBADF;
}

static void add_first_locked(struct listener *listener, struct notification *n)
{
	struct addition *addition = LIST_FIRST_ITEM(&n->additions, struct addition, node);
	list_remove(&n->additions, &addition->node);
	mutex_unlock(&listener->lock);
	long fd = install(n->task, addition);
	mutex_lock(&listener->lock);
	if (addition->asked.flags & SECCOMP_ADDFD_FLAG_SEND) {
		n->is_answered = fd >= 0;
		n->result = fd;
	}
	end_addition_locked(n, addition, fd);
}

static struct notification *notification_new(struct task *t, struct account *account,
					     struct listener *listener)
{
	struct notification *n = t->notification = NEW(account, struct notification);
	if (n) {
		n->task = t;
		n->listener = listener;
	}
	return n;
}

long listener_notify(struct task *t, struct listener *listener, const struct seccomp_data *call)
{
	struct notification *n = notification_new(t, t->account, listener);
	if (!n)
		return -ENOMEM;
	n->call = *call;
	GUARD(&listener->lock);
	tree_insert(&listener->notifications, &n->node, listener->next_id);
	tree_insert(&listener->unread, &n->unread_node, listener->next_id++);
	listener->announced++;
	waitq_wake(&listener->changed, POLLIN | POLLRDNORM);
	return 0;
}

static void withdraw_locked(struct task *t)
{
	SCRATCH struct notification *n = MOVE(t->notification);
	LIST_FOR_EACH(addition, &n->additions, struct addition, node)
		end_addition_locked(n, addition, -ESRCH);
	tree_remove(&n->listener->notifications, &n->node);
	tree_remove(&n->listener->unread, &n->unread_node);
}

void listener_withdraw(struct task *t)
{
	GUARD(&t->notification->listener->lock);
	withdraw_locked(t);
}

bool listener_await(struct task *t, bool may_resume, long *result)
{
	struct notification *n = t->notification;
	struct listener *listener = n->listener;
	GUARD(&listener->lock);
	for (long slept = 0;;) {
		if (!list_is_empty(&n->additions) && !t->waiter.killed) {
			add_first_locked(listener, n);
		} else if (n->is_answered || listener->is_closed || t->waiter.killed) {
			break;
		} else if (may_resume && t->waiter.freezing && t->waiter.interrupted) {
			*result = -ERESTARTSYS;
			return false;
		} else if (slept && !n->defers_signals) {
			break;
		} else {
			sleep_locked(listener, n->defers_signals ? task_sleep_killable : task_sleep,
				     &slept);
		}
	}
	guest_thread_forget_prefetched(t->thread); // the supervisor may have changed its memory
	*result = n->is_answered ? n->result : listener->is_closed ? -ENOSYS : -ERESTARTSYS;
	bool continues = n->is_answered && n->continues && !t->waiter.killed;
	withdraw_locked(t);
	return continues;
}

static long receive(struct task *t, struct listener *listener, gaddr out)
{
	static const struct seccomp_notif zeros;
	struct seccomp_notif told;
	TRY(copy_in(t, &told, out, sizeof told));
	if (memcmp(&told, &zeros, sizeof told))
		return -EINVAL;
	WAITING_ON(&listener->changed, POLLIN | POLLHUP);
	GUARD(&listener->lock);
	for (long slept = 0; !listener->announced; sleep_locked(listener, task_sleep, &slept))
		TRY(listener->is_unused ? -ENOENT : slept);
	struct notification *n =
		ITEM_OF(tree_at_least(&listener->unread, 0), struct notification, unread_node);
	if (!n) { // it was withdrawn, and whoever has seen POLLIN must not be left to wait
		listener->announced--;
		return -ENOENT;
	}
	told = (struct seccomp_notif){ n->node.key,
				       (uint32_t)pid_number(n->task->pid, task_pid_ns(t)), 0,
				       n->call };
	TRY(copy_out(t, out, &told, sizeof told));
	listener->announced--;
	tree_remove(&listener->unread, &n->unread_node);
	n->defers_signals = listener->waits_killably;
	waitq_wake(&listener->changed, POLLOUT | POLLWRNORM);
	return 0;
}

static long find_to_answer_locked(struct listener *listener, uint64_t id, struct notification **out)
{
	if (!(*out = find_locked(listener, id)))
		return -ENOENT;
	return was_read(*out) && !(*out)->is_answered ? 0 : -EINPROGRESS;
}

static long answer(struct task *t, struct listener *listener, gaddr at)
{
	struct seccomp_notif_resp response;
	TRY(copy_in(t, &response, at, sizeof response));
	if (response.flags & ~SECCOMP_USER_NOTIF_FLAG_CONTINUE ||
	    (response.flags && (response.error || response.val)))
		return -EINVAL;
	GUARD(&listener->lock);
	struct notification *n;
	TRY(find_to_answer_locked(listener, response.id, &n));
	n->is_answered = true;
	n->continues = response.flags;
	n->result = response.error ?: response.val;
	waiter_wake(&n->task->waiter);
	return 0;
}

static long check_id(struct task *t, struct listener *listener, gaddr at)
{
	uint64_t id;
	struct notification *n;
	TRY(copy_in(t, &id, at, sizeof id));
	GUARD(&listener->lock);
	return find_to_answer_locked(listener, id, &n) ? -ENOENT : 0;
}

static long add_descriptor(struct task *t, struct listener *listener, gaddr at, size_t size)
{
	struct addition addition = { .supervisor = &t->waiter };
	struct seccomp_notif_addfd *asked = &addition.asked;
	if (size < sizeof *asked || size >= ABI_PAGE)
		return -EINVAL;
	TRY(copy_struct_in(t, asked, sizeof *asked, at, size));
	bool answers = asked->flags & SECCOMP_ADDFD_FLAG_SEND;
	if (asked->newfd_flags & ~O_CLOEXEC ||
	    asked->flags & ~(SECCOMP_ADDFD_FLAG_SETFD | SECCOMP_ADDFD_FLAG_SEND) ||
	    (asked->newfd && !(asked->flags & SECCOMP_ADDFD_FLAG_SETFD)))
		return -EINVAL;
	OWNED(file) file = addition.file = fd_get(t->fds, (int)asked->srcfd);
	if (!file)
		return -EBADF;
	GUARD(&listener->lock);
	struct notification *n;
	TRY(find_to_answer_locked(listener, asked->id, &n));
	if (answers && !list_is_empty(&n->additions))
		return -EBUSY;
	n->is_answered = answers;
	list_append(&n->additions, &addition.node);
	waiter_wake(&n->task->waiter);
	for (long slept = 0; !addition.is_done;) {
		if (slept && addition.node.linked) {
			n->is_answered &= !answers;
			end_addition_locked(n, &addition, slept);
		} else {
			sleep_locked(listener, slept ? wait_uninterruptible : task_sleep, &slept);
			slept = t->waiter.interrupted ? -ERESTARTSYS : 0;
		}
	}
	return addition.result;
}

static long listener_ioctl(struct file *file, unsigned request, uint64_t value,
			   struct iobuf *memory)
{
	struct task *t = task_current();
	const unsigned varying = IOC_INOUT | IOCSIZE_MASK;
	switch (request) {
	case SECCOMP_IOCTL_NOTIF_RECV:
		return receive(t, file->private, gaddr_of(value));
	case SECCOMP_IOCTL_NOTIF_SEND:
		return answer(t, file->private, gaddr_of(value));
	case SECCOMP_IOCTL_NOTIF_ID_VALID:
	case IOCTL_ID_VALID_OLD:
		return check_id(t, file->private, gaddr_of(value));
	case IOCTL_SET_FLAGS: // its one flag is a hint to the scheduler
		return value & ~FLAG_SYNC_WAKE_UP ? -EINVAL : 0;
	default:
		return (request & ~varying) == (SECCOMP_IOCTL_NOTIF_ADDFD & ~varying)
			       ? add_descriptor(t, file->private, gaddr_of(value),
						_IOC_SIZE(request))
			       : -EINVAL;
	}
}

static uint32_t listener_poll(struct file *file)
{
	struct listener *listener = file->private;
	GUARD(&listener->lock);
	uint32_t events = (listener->is_unused ? POLLHUP : 0) |
			  (tree_at_least(&listener->unread, 0) ? POLLIN | POLLRDNORM : 0);
	// They are read in order.
	TREE_FOR_EACH(n, &listener->notifications, struct notification, node)
		if (!n->is_answered)
			return events | (was_read(n) ? POLLOUT | POLLWRNORM : 0);
	return events;
}

static struct waitq *listener_waitq(struct file *file)
{
	return &((struct listener *)file->private)->changed;
}

static void listener_close(struct file *file)
{
	OWNED(listener) listener = file->private;
	GUARD(&listener->lock);
	listener->is_closed = true;
	TREE_FOR_EACH(n, &listener->notifications, struct notification, node)
		waiter_wake(&n->task->waiter);
}

static const struct file_ops listener_ops = {
	.poll = listener_poll,
	.waitq = listener_waitq,
	.ioctl = listener_ioctl,
	.release = listener_close,
	.saved_as = &listener_file_kind,
};

static struct listener *allocate(struct account *account)
{
	struct listener *listener = NEW(account, struct listener);
	if (!listener)
		return NULL;
	ref_init(&listener->ref);
	mutex_init(&listener->lock, RANK_IPC);
	waitq_init(&listener->changed);
	host_random(&listener->next_id, sizeof listener->next_id);
	listener->next_id /= 2; // so that they stay in order
	return listener;
}

long listener_new(struct task *t, struct seccomp_filter *filter, bool waits_killably,
		  struct file **out)
{
	if (!(filter->listener = allocate(t->account)))
		return -ENOMEM;
	filter->listener->waits_killably = waits_killably;
	struct anonymous_file spec = { t->account,	 t->cred, &listener_ops,
				       filter->listener, O_RDWR,  "anon_inode:seccomp notify" };
	TRY(file_new_anonymous(&spec, out));
	ref_get(&filter->listener->ref);
	return 0;
}

// It counts as closed and unused until its file and its filter are loaded.
static long code_listener(struct snapshot *s, void **object, void *context)
{
	struct listener *listener = *object = *object ?: allocate(s->account);
	if (!listener)
		return -ENOMEM;
	if (s->loading)
		listener->is_closed = listener->is_unused = true;
	TRY(s->version >= 3 ? SNAP(s, listener->announced) : 0);
	TRY(SNAP(s, listener->waits_killably, listener->next_id));
	return SNAP_CHECK(s, listener->next_id < UINT64_MAX / 4 * 3); // so that it cannot wrap
}

static void put_listener(void *listener)
{
	listener_put(listener);
}

static const struct snapshot_kind listener_kind = { "seccomp listener", .code = code_listener,
						    .put = put_listener };

long listener_snapshot(struct snapshot *s, struct seccomp_filter *filter)
{
	TRY(s->version < 2 ? 0 : snapshot_optional(s, &listener_kind, &filter->listener, NULL));
	if (s->loading && filter->listener) {
		ref_get(&filter->listener->ref);
		filter->listener->is_unused = false;
	}
	return 0;
}

long notification_snapshot(struct snapshot *s, struct task *t)
{
	struct notification *n = t->waiter.call.resumes ? t->notification : NULL;
	struct listener *listener = n ? n->listener : NULL;
	TRY(snapshot_optional(s, &listener_kind, &listener, NULL));
	if (!listener)
		return 0;
	const struct seccomp_filter *filter = t->seccomp;
	while (filter && filter->listener != listener)
		filter = filter->older;
	TRY(SNAP_CHECK(s, filter && t->waiter.call.resumes && !t->exited && !t->is_idle));
	if (!(n = n ?: notification_new(t, s->account, listener)))
		return -ENOMEM;
	uint64_t id = n->node.key;
	bool is_read = was_read(n);
	TRY(SNAP(s, id, is_read, n->is_answered, n->continues, n->result));
	TRY(snapshot_bytes(s, &n->call, sizeof n->call));
	if (!s->loading)
		return 0;
	GUARD(&listener->lock);
	TRY(SNAP_CHECK(s, id < listener->next_id && !find_locked(listener, id)));
	tree_insert(&listener->notifications, &n->node, id);
	if (!is_read)
		tree_insert(&listener->unread, &n->unread_node, id);
	n->defers_signals = is_read && listener->waits_killably;
	return 0;
}

static long code_listener_file(struct snapshot *s, void **object, void *context)
{
	TRY(event_file_snapshot(s, object, &listener_ops, 0));
	struct file *file = *object;
	struct listener *listener = file->private;
	TRY(snapshot_object(s, &listener_kind, &listener, NULL));
	if (s->loading) {
		ref_get(&listener->ref);
		listener->is_closed = false;
		file->private = listener;
	}
	return 0;
}

const struct snapshot_kind listener_file_kind = { "seccomp notify", &file_kind,
						  code_listener_file };
