// Controlling terminals and foreground groups. tasks_lock covers all of it.
//
// The Sentry's own threads also use terminals, and to job control they are outsiders.
#include "sentry/task/signal.h"
#include "sentry/tty/terminal.h"

static void replace_pid(struct pid **slot, struct pid *pid)
{
	OWNED(pid) old = *slot;
	*slot = pid ? pid_get(pid) : NULL;
}

static void signal_group_locked(struct pid *group, int signal)
{
	siginfo_t info = siginfo_from_kernel(signal);
	if (group)
		signal_send_group_locked(group, &info);
}

static bool leads_session(const struct process *process)
{
	return process->session == process->pid;
}

static void detach_locked(struct tty *tty)
{
	if (!tty->session)
		return;
	LIST_FOR_EACH(member, &tty->session->session, struct process, session_node)
		member->terminal = NULL;
	replace_pid(&tty->session, NULL);
	replace_pid(&tty->foreground, NULL);
}

void job_attach_locked(struct tty *tty, struct process *process)
{
	detach_locked(tty);
	replace_pid(&tty->session, process->session);
	replace_pid(&tty->foreground, process->group);
	replace_pid(&process->last_foreground, NULL);
	process->terminal = tty;
}

void job_attach_if_free(struct tty *tty)
{
	struct task *t = task_current();
	GUARD(&tasks_lock);
	if (t && leads_session(t->process) && !t->process->terminal && !tty->session)
		job_attach_locked(tty, t->process);
}

struct tty *job_own_terminal(void)
{
	struct task *t = task_current();
	GUARD(&tasks_lock);
	struct tty *tty = t ? t->process->terminal : NULL;
	return tty && ref_tryget(&tty->ref) ? tty : NULL;
}

static bool is_background_locked(const struct tty *tty, const struct task *t)
{
	return t && t->process->terminal == tty &&
	       (tty->withheld || t->process->group != tty->foreground);
}

bool job_is_background(struct tty *tty)
{
	GUARD(&tasks_lock);
	return is_background_locked(tty, task_current());
}

long job_check(struct tty *tty, int signal)
{
	struct task *t = task_current();
	GUARD(&tasks_lock);
	if (!is_background_locked(tty, t))
		return 0;
	if ((signal_blocked_locked(t) & SIGBIT(signal)) ||
	    signal_actions_locked(t->process)->of[signal].handler == (uintptr_t)SIG_IGN)
		return signal == SIGTTIN ? -EIO : 0;
	if (group_is_orphaned_locked(t->process->group))
		return -EIO;
	signal_group_locked(t->process->group, signal);
	return -ERESTARTSYS;
}

void job_signal(struct tty *tty, int signal)
{
	GUARD(&tasks_lock);
	signal_group_locked(tty->foreground, signal);
}

// Only the session's leader gets SIGHUP now. The foreground job gets it when the leader exits.
void job_hang_up(struct tty *tty)
{
	GUARD(&tasks_lock);
	struct task *leader = tty->session ? tty->session->task : NULL;
	if (leader && leader->process->terminal == tty) {
		siginfo_t hang_up = siginfo_from_kernel(SIGHUP);
		siginfo_t go_on = siginfo_from_kernel(SIGCONT);
		signal_send_process_locked(leader->process, &hang_up);
		signal_send_process_locked(leader->process, &go_on);
		replace_pid(&leader->process->last_foreground, tty->foreground);
	}
	detach_locked(tty);
}

void terminal_exit_locked(struct process *process)
{
	struct tty *tty = MOVE(process->terminal);
	if (tty && leads_session(process)) {
		signal_group_locked(tty->foreground, SIGHUP);
		detach_locked(tty);
	}
	signal_group_locked(process->last_foreground, SIGHUP);
	signal_group_locked(process->last_foreground, SIGCONT);
	replace_pid(&process->last_foreground, NULL);
}

dev_t terminal_device_locked(const struct process *process)
{
	return process->terminal ? process->terminal->node->attr.rdev : 0;
}

struct pid *terminal_foreground_locked(const struct process *process)
{
	return process->terminal ? process->terminal->foreground : NULL;
}

static long take_control(struct task *t, struct tty *tty, const struct file *file, bool steal)
{
	struct process *process = t->process;
	bool is_admin = cred_capable(t->cred, CAP_SYS_ADMIN);
	GUARD(&tasks_lock);
	if (leads_session(process) && tty->session == process->session)
		return 0;
	if (!leads_session(process) || process->terminal ||
	    (tty->session && !(steal && is_admin)) || (!file->readable && !is_admin))
		return -EPERM;
	job_attach_locked(tty, process);
	return 0;
}

static long give_up_control(struct process *process, struct tty *tty)
{
	GUARD(&tasks_lock);
	if (process->terminal != tty)
		return -ENOTTY;
	process->terminal = NULL;
	if (leads_session(process)) {
		signal_group_locked(tty->foreground, SIGHUP);
		signal_group_locked(tty->foreground, SIGCONT);
		detach_locked(tty);
	}
	return 0;
}

static long get_id(struct task *t, const struct tty *tty, bool by_master, unsigned request)
{
	GUARD(&tasks_lock);
	if ((!by_master && t->process->terminal != tty) || (request == TIOCGSID && !tty->session))
		return -ENOTTY;
	return pid_number(request == TIOCGSID ? tty->session : tty->foreground, task_pid_ns(t));
}

static long set_foreground(struct task *t, struct tty *tty, struct iobuf *memory)
{
	long allowed = job_check(tty, SIGTTOU);
	if (allowed)
		return allowed == -EIO ? -ENOTTY : allowed;
	pid_t number;
	TRY(ioctl_get(memory, &number, sizeof number));
	if (number < 0)
		return -EINVAL;
	GUARD(&tasks_lock);
	if (t->process->terminal != tty)
		return -ENOTTY;
	struct pid *group = pid_find_locked(task_pid_ns(t), number);
	if (!group)
		return -ESRCH;
	struct process *member = LIST_FIRST_ITEM(&group->group, struct process, group_node);
	if (!member && group->task)
		member = group->task->process;
	if (!member || member->session != tty->session)
		return -EPERM;
	replace_pid(&tty->foreground, group);
	return 0;
}

long job_ioctl(struct tty *tty, const struct file *file, bool by_master, unsigned request,
	       uint64_t value, struct iobuf *memory)
{
	struct task *t = task_current();
	switch (request) {
	case TIOCSCTTY:
		return take_control(t, tty, file, (int)value == 1);
	case TIOCNOTTY:
		return by_master ? -ENOTTY : give_up_control(t->process, tty);
	case TIOCGPGRP:
	case TIOCGSID: {
		pid_t id = (pid_t)TRY(get_id(t, tty, by_master, request));
		return ioctl_put(memory, &id, sizeof id);
	}
	case TIOCSPGRP:
		TRY(set_foreground(t, tty, memory));
		if (tty->driver->foreground_chosen)
			tty->driver->foreground_chosen(tty);
		return 0;
	case TIOCVHANGUP:
		if (!cred_capable(t->cred, CAP_SYS_ADMIN))
			return -EPERM;
		tty_hang_up(tty);
		return 0;
	default:
		return -ENOTTY;
	}
}
