// The calls by which one process signals another.

#include <limits.h>
#include <string.h>

#include "base/domain.h"
#include "sentry/poll/pidfd.h"
#include "sentry/proc/proc.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/signal.h"
#include "sentry/uaccess/copy.h"

// Linux keeps this much of a siginfo.
enum { SIGINFO_KEPT = 48 };
enum reach { TO_THREAD, TO_PROCESS, TO_GROUP_MEMBER };

struct message {
	siginfo_t info;
	bool names_sender; // in the terms of each receiver
};

static long signal_permission_locked(struct task *t, struct task *target, int signal)
{
	const struct cred *from = t->cred, *to = task_real_cred_locked(target);
	if (t->process != target->process &&
	    !domain_reaches(from->domain, to->domain, SCOPE_SIGNAL))
		return -EPERM;
	bool same_user = from->euid == to->suid || from->euid == to->uid || from->uid == to->suid ||
			 from->uid == to->uid;
	if (same_user || t->process == target->process ||
	    cred_capable_in(from, to->user_ns, CAP_KILL))
		return 0;
	return signal == SIGCONT && t->process->session == target->process->session ? 0 : -EPERM;
}

static struct message plain_message(int signal, int code)
{
	return (struct message){ { .si_signo = signal, .si_code = code }, true };
}

static long deliver_locked(struct task *t, struct task *target, const struct message *message,
			   enum reach reach)
{
	siginfo_t info = message->info;
	if (!target)
		return -ESRCH;
	if (info.si_signo && !signal_is_valid(info.si_signo))
		return -EINVAL;
	TRY(signal_permission_locked(t, target, info.si_signo));
	if (!info.si_signo)
		return 0;
	if (message->names_sender) {
		info.si_pid = pid_number(t->process->pid, task_pid_ns(target));
		info.si_uid = cred_show_uid(target->cred, t->cred->uid);
	}
	if (reach == TO_THREAD)
		return signal_send_task_locked(target, &info);
	return (reach == TO_PROCESS ? signal_send_process_locked
				    : signal_send_member_locked)(target->process, &info);
}

static long kill_group_locked(struct task *t, struct pid *group, const struct message *message)
{
	long result = -ESRCH;
	if (!group)
		return result;
	LIST_FOR_EACH(member, &group->group, struct process, group_node) {
		long sent = deliver_locked(t, member->leader, message, TO_GROUP_MEMBER);
		result = result ? sent : 0;
	}
	return result;
}

static long kill_all_locked(struct task *t, const struct message *message)
{
	struct pid_ns *ns = task_pid_ns(t);
	long result = -ESRCH;
	for (struct pid *pid = pid_from_locked(ns, 2); pid;
	     pid = pid_from_locked(ns, pid_number(pid, ns) + 1)) {
		if (!pid->task || pid->task->process->pid != pid ||
		    pid->task->process == t->process)
			continue;
		long sent = deliver_locked(t, pid->task, message, TO_GROUP_MEMBER);
		result = sent == -EPERM ? 0 : sent;
	}
	return result;
}

long sys_kill(struct task *t, pid_t number, int signal)
{
	struct message message = plain_message(signal, SI_USER);
	GUARD(&tasks_lock);
	if (number > 0)
		return deliver_locked(t, task_find_locked(t, number), &message, TO_PROCESS);
	if (number == -1)
		return kill_all_locked(t, &message);
	if (number == INT_MIN)
		return -ESRCH;
	return kill_group_locked(
		t, number ? pid_find_locked(task_pid_ns(t), -number) : t->process->group, &message);
}

// `process` is 0 for any.
static long signal_thread(struct task *t, pid_t process, pid_t thread,
			  const struct message *message)
{
	if (thread <= 0)
		return -EINVAL;
	GUARD(&tasks_lock);
	struct task *target = task_find_locked(t, thread);
	if (target && process && pid_number(target->process->pid, task_pid_ns(t)) != process)
		return -ESRCH;
	return deliver_locked(t, target, message, TO_THREAD);
}

long sys_tkill(struct task *t, pid_t thread, int signal)
{
	struct message message = plain_message(signal, SI_TKILL);
	return signal_thread(t, 0, thread, &message);
}

long sys_tgkill(struct task *t, pid_t process, pid_t thread, int signal)
{
	struct message message = plain_message(signal, SI_TKILL);
	return process <= 0 ? -EINVAL : signal_thread(t, process, thread, &message);
}

// A task may forge the si_code of the kernel or of kill only in a signal to itself.
static long message_fetch(struct task *t, gaddr info, bool to_self, struct message *out)
{
	siginfo_t given;
	TRY(copy_in(t, &given, info, sizeof given));
	*out = (struct message){ .names_sender = false };
	memcpy(&out->info, &given, SIGINFO_KEPT);
	return (given.si_code >= 0 || given.si_code == SI_TKILL) && !to_self ? -EPERM : 0;
}

long sys_rt_sigqueueinfo(struct task *t, pid_t number, int signal, gaddr info)
{
	struct message message;
	TRY(message_fetch(t, info, number == pid_number(t->pid, task_pid_ns(t)), &message));
	message.info.si_signo = signal;
	GUARD(&tasks_lock);
	return deliver_locked(t, number > 0 ? task_find_locked(t, number) : NULL, &message,
			      TO_PROCESS);
}

long sys_rt_tgsigqueueinfo(struct task *t, pid_t process, pid_t thread, int signal, gaddr info)
{
	struct message message;
	bool invalid = process <= 0 || thread <= 0;
	TRY(message_fetch(t, info, invalid || thread == pid_number(t->pid, task_pid_ns(t)),
			  &message));
	message.info.si_signo = signal;
	return invalid ? -EINVAL : signal_thread(t, process, thread, &message);
}

long sys_pidfd_send_signal(struct task *t, int fd, int signal, gaddr info, unsigned flags)
{
	enum { SIGNAL_THREAD = 1, SIGNAL_PROCESS = 2, SIGNAL_GROUP = 4 };
	if (flags > SIGNAL_PROCESS && flags != SIGNAL_GROUP)
		return -EINVAL;
	OWNED(pid) pid = NULL;
	long opened_with = pidfd_get_pid(t, fd, &pid);
	if (opened_with < 0)
		opened_with = TRY(procfs_get_pid(t, fd, &pid));
	bool to_thread = flags ? flags == SIGNAL_THREAD : opened_with & PIDFD_OF_THREAD;
	if (!pid_number(pid, task_pid_ns(t)))
		return -EINVAL;
	struct message message = plain_message(signal, to_thread ? SI_TKILL : SI_USER);
	long fetched =
		gaddr_is_null(info)
			? 0
			: message_fetch(t, info, pid == t->pid && flags != SIGNAL_GROUP, &message);
	if (fetched != -EFAULT && message.info.si_signo != signal)
		return -EINVAL;
	TRY(fetched);
	GUARD(&tasks_lock);
	if (flags == SIGNAL_GROUP)
		return kill_group_locked(t, pid, &message);
	return deliver_locked(t, pid->task, &message, to_thread ? TO_THREAD : TO_PROCESS);
}
