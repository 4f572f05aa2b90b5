#include "sentry/poll/pidfd.h"

#include <sys/ioctl.h>

#include "base/text.h"
#include "sentry/poll/event_file.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"
#include "sentry/task/save.h"
#include "sentry/uaccess/copy.h"

static uint32_t pidfd_poll(struct file *file)
{
	const struct pid *pid = file->private;
	GUARD(&tasks_lock);
	return !pid->task		    ? POLLIN | POLLRDNORM | POLLHUP
	       : pid->task->process->zombie ? POLLIN | POLLRDNORM
					    : 0;
}

static struct waitq *pidfd_waitq(struct file *file)
{
	return &((struct pid *)file->private)->exited;
}

static void pidfd_show(struct file *file, struct text *out)
{
	const struct pid *pid = file->private;
	GUARD(&tasks_lock);
	text_printf(out, "Pid:\t%d\n",
		    pid->task ? pid_number(pid, task_pid_ns(task_current())) : -1);
}

// Linux's struct pidfd_info, as far as its first version goes.
struct pidfd_facts {
	uint64_t mask, cgroup;
	pid_t pid, process, parent;
	uint32_t ids[8];
	int wait_status;
};
_Static_assert(sizeof(struct pidfd_facts) == 64, "pidfd_info");

enum { FACTS_OF_PID = 1, FACTS_OF_IDS = 2, FACTS_OF_EXIT = 8 };
#define PIDFD_GET_FACTS _IOC(_IOC_READ | _IOC_WRITE, 0xff, 11, 0)

static long facts_of(struct task *t, const struct pid *pid, uint64_t wanted,
		     struct pidfd_facts *out)
{
	const struct pid_ns *ns = task_pid_ns(t);
	GUARD(&tasks_lock);
	if (!pid_number(pid, ns) || (!pid->task && !(wanted & FACTS_OF_EXIT)))
		return -ESRCH;
	if (!pid->task) {
		*out = (struct pidfd_facts){ FACTS_OF_EXIT, .wait_status = pid->wait_status };
		return 0;
	}
	const struct process *process = pid->task->process;
	const struct cred *cred = task_real_cred_locked(pid->task);
	*out = (struct pidfd_facts){ FACTS_OF_PID | FACTS_OF_IDS, .pid = pid_number(pid, ns),
				     .process = pid_number(process->pid, ns),
				     .parent = process->parent
						       ? pid_number(process->parent->pid, ns)
						       : 0 };
	const uid_t users[] = { cred->uid, cred->euid, cred->suid, cred->fsuid };
	const gid_t groups[] = { cred->gid, cred->egid, cred->sgid, cred->fsgid };
	for (size_t i = 0; i < ARRAY_SIZE(users); i++) {
		out->ids[2 * i] = cred_show_uid(t->cred, users[i]);
		out->ids[2 * i + 1] = cred_show_gid(t->cred, groups[i]);
	}
	return 0;
}

static long pidfd_ioctl(struct file *file, unsigned request, uint64_t value, struct iobuf *memory)
{
	struct pidfd_facts facts;
	if ((request & ~IOCSIZE_MASK) != PIDFD_GET_FACTS)
		return -ENOTTY;
	if (!value || _IOC_SIZE(request) < sizeof facts)
		return -EINVAL;
	struct task *t = task_current();
	uint64_t wanted;
	TRY(copy_in(t, &wanted, gaddr_of(value), sizeof wanted));
	TRY(facts_of(t, file->private, wanted, &facts));
	TRY(ioctl_put(memory, &facts, sizeof facts));
	return MIN(iobuf_zero(memory, _IOC_SIZE(request) - sizeof facts), 0);
}

static void pidfd_release(struct file *file)
{
	if (file->private)
		pid_put(file->private);
}

static const struct file_ops pidfd_ops = {
	.poll = pidfd_poll,
	.waitq = pidfd_waitq,
	.ioctl = pidfd_ioctl,
	.show_fdinfo = pidfd_show,
	.release = pidfd_release,
	.saved_as = &pidfd_kind,
};

long pidfd_new(struct task *t, int flags, struct file **out)
{
	return file_new_anonymous(
		&(struct anonymous_file){ t->account, t->cred, &pidfd_ops, .flags = O_RDWR | flags,
					  .name = "anon_inode:[pidfd]", .mode = S_IRWXU },
		out);
}

void pidfd_bind(struct file *file, struct pid *pid)
{
	file->private = pid_get(pid);
}

long pidfd_get_pid(struct task *t, int fd, struct pid **out)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file || file->ops != &pidfd_ops)
		return -EBADF;
	*out = pid_get(file->private);
	return file->flags;
}

static long bind_to_process(struct task *t, struct file *file, pid_t number)
{
	GUARD(&tasks_lock);
	const struct task *target = task_find_locked(t, number);
	if (!target)
		return -ESRCH;
	if (target->pid != target->process->pid && !(file->flags & PIDFD_OF_THREAD))
		return -EINVAL;
	pidfd_bind(file, target->pid);
	return 0;
}

long sys_pidfd_open(struct task *t, pid_t number, unsigned flags)
{
	if ((flags & ~(O_NONBLOCK | PIDFD_OF_THREAD)) || number <= 0)
		return -EINVAL;
	OWNED(file) file = NULL;
	TRY(pidfd_new(t, (int)flags, &file));
	TRY(bind_to_process(t, file, number));
	return fd_install(t, file, true);
}

static long descriptors_of(struct task *t, const struct pid *pid, struct fdtable **out)
{
	GUARD(&tasks_lock);
	if (!pid->task || !pid->task->fds)
		return -ESRCH;
	if (!task_may_inspect_locked(t, pid->task, false))
		return -EPERM;
	*out = fdtable_get(pid->task->fds);
	return 0;
}

long sys_pidfd_getfd(struct task *t, int pidfd, int fd, unsigned flags)
{
	if (flags)
		return -EINVAL;
	OWNED(pid) pid = NULL;
	TRY(pidfd_get_pid(t, pidfd, &pid));
	OWNED(fdtable) fds = NULL;
	TRY(descriptors_of(t, pid, &fds));
	OWNED(file) file = fd_get_any(fds, fd, NULL);
	return file ? fd_install(t, file, true) : -EBADF;
}

static long code_pidfd(struct snapshot *s, void **object, void *context)
{
	TRY(event_file_snapshot(s, object, &pidfd_ops, 0));
	struct file *file = *object;
	struct pid *pid = file->private;
	TRY(snapshot_object(s, &pid_kind, &pid, NULL));
	if (s->loading)
		pidfd_bind(file, pid);
	return 0;
}

const struct snapshot_kind pidfd_kind = { "pidfd", &file_kind, code_pidfd };
