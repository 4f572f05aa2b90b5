// signalfd. The file shows the signals of whoever is using it, so it listens to every process that
// has waited for it, and passes their wake-ups on to a queue of its own.
#include <inttypes.h>
#include <sys/signalfd.h>

#include "base/text.h"
#include "sentry/fd/fdtable.h"
#include "sentry/poll/event_file.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/save.h"
#include "sentry/task/signal.h"
#include "sentry/uaccess/copy.h"

struct signalfd {
	struct waitq signalled;
	_Atomic sigbits mask;
	struct mutex lock; // RANK_PIPE
	struct list listeners;
};

struct listener {
	struct list_node node;
	struct signalfd *signalfd;
	struct process *process; // a reference
	struct wait_entry entry;
};

static void pass_on(struct wait_entry *entry, uint32_t events)
{
	waitq_wake(&container_of(entry, struct listener, entry)->signalfd->signalled, POLLIN);
}

static void listener_free(struct listener *listener)
{
	list_remove(&listener->signalfd->listeners, &listener->node);
	waitq_remove(&listener->entry);
	process_put(listener->process);
	mem_free(listener);
}

static long listen_locked(struct signalfd *signalfd, struct account *account,
			  struct process *process)
{
	struct listener *listener = NEW(account, struct listener);
	if (!listener)
		return -ENOMEM;
	listener->signalfd = signalfd;
	listener->process = process_get(process);
	listener->entry = (struct wait_entry){ .events = POLLIN, .notify = pass_on };
	list_append(&signalfd->listeners, &listener->node);
	waitq_add(&process->signal_queued, &listener->entry);
	return 0;
}

static struct waitq *signalfd_waitq(struct file *file)
{
	struct signalfd *signalfd = file->private;
	struct task *t = task_current();
	GUARD(&signalfd->lock);
	LIST_FOR_EACH(listener, &signalfd->listeners, struct listener, node) {
		if (t && listener->process == t->process)
			return &signalfd->signalled;
		if (READ_ONCE(listener->process->zombie))
			listener_free(listener);
	}
	// Without memory the wait ends only by its timeout or a signal.
	if (t)
		IGNORE(listen_locked(signalfd, t->account, t->process));
	return &signalfd->signalled;
}

static void describe_kernel_signal(const siginfo_t *info, struct signalfd_siginfo *out)
{
	switch (info->si_signo) {
	case SIGILL:
	case SIGFPE:
	case SIGSEGV:
	case SIGBUS:
	case SIGTRAP:
		out->ssi_addr = (uintptr_t)info->si_addr;
		break;
	case SIGCHLD:
		out->ssi_pid = (uint32_t)info->si_pid;
		out->ssi_uid = info->si_uid;
		out->ssi_status = info->si_status;
		out->ssi_utime = (uint64_t)info->si_utime;
		out->ssi_stime = (uint64_t)info->si_stime;
		break;
	case SIGSYS:
		out->ssi_call_addr = (uintptr_t)info->si_call_addr;
		out->ssi_syscall = info->si_syscall;
		out->ssi_arch = info->si_arch;
		break;
	default:
		out->ssi_band = (uint32_t)info->si_band;
		out->ssi_fd = info->si_fd;
	}
}

static struct signalfd_siginfo describe(const siginfo_t *info)
{
	int code = info->si_code;
	struct signalfd_siginfo out = { .ssi_signo = (uint32_t)info->si_signo,
					.ssi_errno = info->si_errno,
					.ssi_code = code };
	if (code > SI_USER && code < SI_KERNEL) {
		describe_kernel_signal(info, &out);
	} else if (code == SI_SIGIO) {
		out.ssi_band = (uint32_t)info->si_band;
		out.ssi_fd = info->si_fd;
	} else if (code == SI_TIMER) {
		out.ssi_tid = (uint32_t)info->si_timerid;
		out.ssi_overrun = (uint32_t)info->si_overrun;
	} else {
		out.ssi_pid = (uint32_t)info->si_pid;
		out.ssi_uid = info->si_uid;
	}
	if (code < SI_USER && code != SI_SIGIO) {
		out.ssi_ptr = (uintptr_t)info->si_ptr;
		out.ssi_int = info->si_int;
	}
	return out;
}

static bool take_signal(const struct signalfd *signalfd, siginfo_t *out)
{
	struct task *t = task_current();
	GUARD(&tasks_lock);
	return t && signal_dequeue_locked(t, signalfd->mask, out);
}

static long signalfd_read(struct file *file, struct iobuf *buf)
{
	struct signalfd_siginfo record;
	if (buf->left < sizeof record)
		return -EINVAL;
	long total = 0;
	for (siginfo_t info; buf->left >= sizeof record && take_signal(file->private, &info);) {
		record = describe(&info);
		if (ioctl_put(buf, &record, sizeof record))
			return total ? total : -EFAULT;
		total += sizeof record;
	}
	return total ? total : -EAGAIN;
}

static uint32_t signalfd_poll(struct file *file)
{
	const struct signalfd *signalfd = file->private;
	struct task *t = task_current();
	GUARD(&tasks_lock);
	return t && (signal_pending_locked(t) & signalfd->mask) ? POLLIN : 0;
}

static void signalfd_show(struct file *file, struct text *out)
{
	const struct signalfd *signalfd = file->private;
	text_printf(out, "sigmask:\t%016" PRIx64 "\n", (sigbits)signalfd->mask);
}

static void signalfd_release(struct file *file)
{
	struct signalfd *signalfd = file->private;
	LIST_FOR_EACH(listener, &signalfd->listeners, struct listener, node)
		listener_free(listener);
	mem_free(signalfd);
}

static const struct file_ops signalfd_ops = {
	.read = signalfd_read,
	.seek = event_file_seek,
	.poll = signalfd_poll,
	.waitq = signalfd_waitq,
	.show_fdinfo = signalfd_show,
	.release = signalfd_release,
	.saved_as = &signalfd_kind,
};

static long change_mask(struct task *t, int fd, sigbits mask)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file || file->ops != &signalfd_ops)
		return file ? -EINVAL : -EBADF;
	struct signalfd *signalfd = file->private;
	signalfd->mask = mask;
	waitq_wake(&signalfd->signalled, POLLIN);
	return fd;
}

long sys_signalfd4(struct task *t, int fd, gaddr mask_in, size_t size, unsigned flags)
{
	sigbits mask;
	if (size != sizeof mask)
		return -EINVAL;
	TRY(copy_in(t, &mask, mask_in, sizeof mask));
	if (flags & ~(SFD_CLOEXEC | SFD_NONBLOCK))
		return -EINVAL;
	mask &= ~SIGNALS_UNBLOCKABLE;
	if (fd != -1)
		return change_mask(t, fd, mask);
	struct signalfd *signalfd = NEW(t->account, struct signalfd);
	if (!signalfd)
		return -ENOMEM;
	waitq_init(&signalfd->signalled);
	mutex_init(&signalfd->lock, RANK_PIPE);
	signalfd->mask = mask;
	return event_file_install(t, "anon_inode:[signalfd]", &signalfd_ops, signalfd, flags);
}

long sys_signalfd(struct task *t, int fd, gaddr mask, size_t size)
{
	return sys_signalfd4(t, fd, mask, size, 0);
}

static long code_signalfd(struct snapshot *s, void **object, void *context)
{
	TRY(event_file_snapshot(s, object, &signalfd_ops, sizeof(struct signalfd)));
	struct signalfd *signalfd = ((struct file *)*object)->private;
	if (s->loading) {
		waitq_init(&signalfd->signalled);
		mutex_init(&signalfd->lock, RANK_PIPE);
	}
	TRY(SNAP(s, signalfd->mask));
	TRY(SNAP_CHECK(s, !(signalfd->mask & SIGNALS_UNBLOCKABLE)));
	LIST_FOR_EACH(listener, &signalfd->listeners, struct listener, node)
		if (!listener->process->zombie)
			TRY(snapshot_optional(s, &pid_kind, &listener->process->pid, NULL));
	for (struct pid *pid = NULL;;) {
		TRY(snapshot_optional(s, &pid_kind, &pid, NULL));
		if (!pid)
			return 0;
		GUARD(&signalfd->lock);
		TRY(SNAP_CHECK(s, pid->task)
			    ?: listen_locked(signalfd, s->account, pid->task->process));
	}
}

const struct snapshot_kind signalfd_kind = { "signalfd", &file_kind, code_signalfd };
