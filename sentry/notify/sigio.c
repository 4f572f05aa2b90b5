#include "sentry/notify/sigio.h"

#include "base/domain.h"
#include "base/timer.h"
#include "sentry/task/save.h"
#include "sentry/task/signal.h"

// Beside the POLL_ codes, which start at 1.
enum { CODE_URGENT = 0 };

struct sigio {
	struct file_owner hooks;
	struct ref ref;
	struct mutex async_lock; // RANK_FILE_POS; covers `entry`
	struct wait_entry entry;
	_Atomic int signal, fd;
	struct wait_entry urgent_entry; // a socket's, with or without O_ASYNC

	// Under tasks_lock.
	struct pid *pid;
	int type;
	uid_t uid, euid;       // of whoever set the owner
	struct domain *domain; // likewise, unless that was the owner itself

	// Under due_lock.
	struct list_node due_node; // holds a reference while linked
	unsigned due_codes;
};

atomic_bool sigio_is_due;
static struct mutex due_lock = MUTEX_INIT(RANK_LEAF);
static struct list due;

static void sigio_put(struct sigio *sigio)
{
	if (!ref_put(&sigio->ref))
		return;
	pid_putp(&sigio->pid);
	domain_put(sigio->domain);
	mem_free(sigio);
}
DEFINE_OWNED(sigio)

static struct sigio *sigio_of(struct file_owner *hooks)
{
	return ITEM_OF(hooks, struct sigio, hooks);
}

static void send_to_locked(const struct sigio *sigio, struct task *target, int code)
{
	static const long bands[] = {
		[POLL_IN] = POLLIN | POLLRDNORM,
		[POLL_OUT] = POLLOUT | POLLWRNORM | POLLWRBAND,
		[POLL_MSG] = POLLIN | POLLRDNORM | POLLMSG,
		[POLL_ERR] = POLLERR,
		[POLL_PRI] = POLLPRI | POLLRDBAND,
		[POLL_HUP] = POLLHUP | POLLERR,
	};
	const struct cred *cred = task_real_cred_locked(target);
	if (sigio->euid != 0 && sigio->euid != cred->uid && sigio->euid != cred->suid &&
	    sigio->uid != cred->uid && sigio->uid != cred->suid)
		return;
	if (!domain_reaches(sigio->domain, cred->domain, SCOPE_SIGNAL))
		return;
	siginfo_t plain = siginfo_from_kernel(code == CODE_URGENT ? SIGURG : SIGIO);
	siginfo_t chosen = siginfo_from_kernel(code == CODE_URGENT ? 0 : sigio->signal);
	chosen.si_code = code;
	chosen.si_band = bands[code];
	chosen.si_fd = sigio->fd;
	// A full queue turns the chosen signal into a plain SIGIO.
	for (const siginfo_t *info = chosen.si_signo ? &chosen : &plain; info;) {
		long result = sigio->type == F_OWNER_TID
				      ? signal_send_task_locked(target, info)
				      : signal_send_process_locked(target->process, info);
		info = result < 0 && info == &chosen ? &plain : NULL;
	}
}

static void send(const struct sigio *sigio, int code)
{
	GUARD(&tasks_lock);
	if (!sigio->pid)
		return;
	if (sigio->type == F_OWNER_PGRP)
		LIST_FOR_EACH(process, &sigio->pid->group, struct process, group_node)
			send_to_locked(sigio, process->leader, code);
	else if (sigio->pid->task)
		send_to_locked(sigio, sigio->pid->task, code);
}

static struct sigio *take_due(unsigned *codes)
{
	GUARD(&due_lock);
	struct sigio *sigio = LIST_FIRST_ITEM(&due, struct sigio, due_node);
	if (!sigio) {
		sigio_is_due = false;
		return NULL;
	}
	list_remove(&due, &sigio->due_node);
	*codes = sigio->due_codes;
	sigio->due_codes = 0;
	return sigio;
}

// Senders are serialised, so that a syscall cannot return while another thread is still sending its
// signal.
void sigio_send_due(void)
{
	static struct mutex sending = MUTEX_INIT(RANK_FILE_POS);
	GUARD(&sending);
	for (;;) {
		unsigned codes = 0;
		OWNED(sigio) sigio = take_due(&codes);
		if (!sigio)
			return;
		for (int code = CODE_URGENT; code <= POLL_HUP; code++)
			if (codes & 1U << code)
				send(sigio, code);
	}
}

static void on_timer(struct timer *timer)
{
	sigio_send_due();
}

static void sigio_notify(struct file_owner *hooks, int code)
{
	static struct timer timer = { .fire = on_timer };
	struct sigio *sigio = sigio_of(hooks);
	{
		GUARD(&due_lock);
		if (!sigio->due_node.linked) {
			ref_get(&sigio->ref);
			list_append(&due, &sigio->due_node);
		}
		sigio->due_codes |= 1U << code;
		sigio_is_due = true;
	}
	timer_set(&timer, clock_now());
}

static void on_ready(struct wait_entry *entry, uint32_t events)
{
	struct file_owner *hooks = &container_of(entry, struct sigio, entry)->hooks;
	int code = events == SIGIO_HANG_UP ? POLL_HUP : POLL_IN;
	events &= entry->events;
	if (events & (POLLIN | POLLHUP | POLLRDHUP))
		sigio_notify(hooks, code);
	else
		sigio_notify(hooks, events & POLLPRI ? POLL_PRI : POLL_OUT);
}

// A wake with every event set does not mean that urgent data has come.
static void on_urgent(struct wait_entry *entry, uint32_t events)
{
	if (events == POLLPRI)
		sigio_notify(&container_of(entry, struct sigio, urgent_entry)->hooks, CODE_URGENT);
}

static void sigio_release(struct file_owner *hooks)
{
	waitq_remove(&sigio_of(hooks)->urgent_entry);
	waitq_remove(&sigio_of(hooks)->entry);
	sigio_put(sigio_of(hooks));
}

// NULL without memory.
static struct sigio *sigio_for(struct file *file)
{
	struct file_owner *known = file->owner;
	if (known)
		return sigio_of(known);
	struct sigio *sigio = NEW(file->account, struct sigio);
	if (!sigio)
		return NULL;
	ref_init(&sigio->ref);
	mutex_init(&sigio->async_lock, RANK_FILE_POS);
	sigio->hooks = (struct file_owner){ sigio_notify, sigio_release };
	sigio->entry.notify = on_ready;
	sigio->entry.events = (file->readable ? POLLIN | POLLPRI | POLLHUP | POLLRDHUP : 0) |
			      (file->writable ? POLLOUT | POLLERR : 0);
	sigio->urgent_entry = (struct wait_entry){ .events = POLLPRI, .notify = on_urgent };
	if (!atomic_compare_exchange_strong(&file->owner, &known, &sigio->hooks)) {
		mem_free(sigio);
		return sigio_of(known);
	}
	if (inode_type(file->inode) == S_IFSOCK && file_waitq(file))
		waitq_add(file_waitq(file), &sigio->urgent_entry);
	return sigio;
}

// Gives the old owner's reference.
static struct pid *own_locked(struct sigio *sigio, struct task *t, struct pid *pid, int type)
{
	struct pid *old = sigio->pid;
	sigio->pid = pid ? pid_get(pid) : NULL;
	sigio->type = type;
	sigio->uid = t->cred->uid;
	sigio->euid = t->cred->euid;
	bool is_own = type != F_OWNER_PGRP && pid && pid->task && pid->task->process == t->process;
	domain_put(sigio->domain);
	sigio->domain = is_own ? NULL : domain_get(t->cred->domain);
	return old;
}

long sigio_set_owner(struct task *t, struct file *file, struct f_owner_ex who)
{
	if (who.type != F_OWNER_TID && who.type != F_OWNER_PID && who.type != F_OWNER_PGRP)
		return -EINVAL;
	struct sigio *sigio = sigio_for(file);
	if (!sigio)
		return -ENOMEM;
	OWNED(pid) old = NULL;
	GUARD(&tasks_lock);
	struct pid *pid = who.pid > 0 ? pid_find_locked(task_pid_ns(t), who.pid) : NULL;
	if (who.pid && !pid)
		return -ESRCH;
	old = own_locked(sigio, t, pid, (int)who.type);
	return 0;
}

struct f_owner_ex sigio_owner(struct task *t, struct file *file)
{
	const struct sigio *sigio = sigio_of(file->owner);
	if (!sigio)
		return (struct f_owner_ex){ F_OWNER_TID, 0 };
	GUARD(&tasks_lock);
	const struct pid *pid = sigio->pid;
	bool exists =
		pid && (sigio->type == F_OWNER_PGRP ? !list_is_empty(&pid->group) : !!pid->task);
	return (struct f_owner_ex){ sigio->type, exists ? pid_number(pid, task_pid_ns(t)) : 0 };
}

long sigio_claim(struct task *t, struct file *file, int fd)
{
	struct sigio *sigio = sigio_for(file);
	if (!sigio)
		return -ENOMEM;
	sigio->fd = fd;
	GUARD(&tasks_lock);
	if (!sigio->pid)
		own_locked(sigio, t, t->process->pid, F_OWNER_PID);
	return 0;
}

long sigio_set_signal(struct file *file, int signal)
{
	if (signal < 0 || signal > ABI_NSIG)
		return -EINVAL;
	struct sigio *sigio = sigio_for(file);
	if (!sigio)
		return -ENOMEM;
	sigio->signal = signal;
	return 0;
}

int sigio_signal(struct file *file)
{
	struct sigio *sigio = sigio_of(file->owner);
	return sigio ? sigio->signal : 0;
}

long sigio_set_async(struct file *file, int fd, bool on)
{
	// Event files have no type, and a signalfd's queue is not the file's own.
	mode_t type = inode_type(file->inode);
	bool can = file_waitq(file) && type != S_IFREG && (type || file->ops->signals_readiness);
	if (!can || (!on && !(file->flags & O_ASYNC)))
		return 0;
	struct sigio *sigio = sigio_for(file);
	if (!sigio)
		return -ENOMEM;
	GUARD(&sigio->async_lock);
	waitq_remove(&sigio->entry);
	if (on) {
		sigio->fd = fd;
		waitq_add((file->ops->sigio_waitq ?: file_waitq)(file), &sigio->entry);
		file->flags |= O_ASYNC;
	} else {
		file->flags &= ~O_ASYNC;
	}
	return 0;
}

long sigio_snapshot(struct snapshot *s, struct file *file)
{
	if (!TRY(snapshot_flag(s, file->owner)))
		return 0;
	struct sigio *sigio = sigio_for(file);
	if (!sigio)
		return -ENOMEM;
	struct pid *pid = sigio->pid;
	bool is_async = sigio->entry.queue;
	TRY(snapshot_optional(s, &pid_kind, &pid, NULL));
	TRY(SNAP(s, sigio->signal, sigio->fd, sigio->type, sigio->uid, sigio->euid, is_async));
	TRY(snapshot_domain(s, &sigio->domain));
	if (!s->loading)
		return 0;
	TRY(SNAP_CHECK(s, (unsigned)sigio->signal <= ABI_NSIG &&
				  (unsigned)sigio->type <= F_OWNER_PGRP));
	sigio->pid = pid ? pid_get(pid) : NULL;
	if (!is_async)
		return 0;
	file->flags &= ~O_ASYNC;
	return sigio_set_async(file, sigio->fd, true);
}
