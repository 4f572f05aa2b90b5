// wait4 and waitid.

#include <limits.h>
#include <sys/wait.h>

#include "sentry/fd/fdtable.h"
#include "sentry/poll/pidfd.h"
#include "sentry/syscall/handlers.h"
#include "sentry/system/usage.h"
#include "sentry/task/life.h"
#include "sentry/task/sleep.h"
#include "sentry/task/trace.h"
#include "sentry/uaccess/copy.h"

#define WAIT_LINUX_OPTIONS (__WNOTHREAD | __WCLONE | __WALL)
#define STATUS_CONTINUED 0xffff

struct wait_request {
	idtype_t type; // P_ALL, P_PID or P_PGID
	struct pid *pid;
	unsigned options;
	pid_t number;		    // of a traced thread that has exited, and so has no pid to find
	const struct task *only_of; // with __WNOTHREAD, the caller
};

struct wait_report {
	pid_t number; // 0 if there is nothing to report
	uid_t uid;
	int status;
	bool trapped;
	struct process *process; // a reference, until wait_for_child returns
};

static bool is_wanted(const struct wait_request *request, const struct process *child)
{
	if (request->only_of && request->only_of != child->parent_thread)
		return false;
	if (request->type != P_ALL &&
	    request->pid != (request->type == P_PID ? child->pid : child->group))
		return false;
	return (request->options & __WALL) ||
	       (child->exit_signal != SIGCHLD) == !!(request->options & __WCLONE);
}

// Gives the wait status of what has happened to it, or -1.
static int take_status_locked(struct process *child, unsigned options)
{
	struct process_signals *signals = &child->signals;
	int stop = signals->unreported_stop;
	if (child->zombie)
		return options & WEXITED ? child->wait_status : -1;
	if (stop && (options & WSTOPPED)) {
		signals->unreported_stop = options & WNOWAIT ? stop : 0;
		return W_STOPCODE(stop);
	}
	if (signals->unreported_continue && (options & WCONTINUED)) {
		signals->unreported_continue = options & WNOWAIT;
		return STATUS_CONTINUED;
	}
	return -1;
}

// Gives whether any tracee is wanted.
static bool poll_tracees_locked(struct task *t, const struct wait_request *request,
				struct wait_report *out)
{
	bool any = false;
	LIST_FOR_EACH(tracee, &t->process->tracees, struct task, trace.node) {
		pid_t number = pid_number(tracee->pid, task_pid_ns(t));
		if ((request->only_of && request->only_of != tracee->trace.tracer) ||
		    (request->type == P_PGID && request->pid != tracee->process->group) ||
		    (request->type == P_PID && request->pid != tracee->pid &&
		     request->number != number))
			continue;
		any = true;
		int status = ptrace_take_status_locked(tracee, request->options);
		if (status < 0)
			continue;
		*out = (struct wait_report){ number, cred_show_uid(t->cred, tracee->cred->uid),
					     status, !tracee->exited,
					     process_get(tracee->process) };
		if (tracee->exited && !(request->options & WNOWAIT))
			ptrace_forget_locked(tracee);
		break;
	}
	return any;
}

static bool is_awaited(const struct wait_request *request, const struct process *child)
{
	return is_wanted(request, child) &&
	       (!child->zombie || child->leader->trace.tracer || (request->options & WEXITED));
}

// Gives whether it had something to report.
static bool poll_child_locked(struct task *t, const struct wait_request *request,
			      struct process *child, struct wait_report *out)
{
	// Its tracer hears first, and is not told twice.
	const struct task *tracer = child->leader->trace.tracer;
	if (tracer && (child->zombie || tracer->process == t->process))
		return false;
	int status = take_status_locked(child, request->options);
	if (status < 0)
		return false;
	*out = (struct wait_report){ pid_number(child->pid, task_pid_ns(t)),
				     cred_show_uid(t->cred, child->leader->cred->uid), status,
				     .process = process_get(child) };
	if (child->zombie && !(request->options & WNOWAIT)) {
		usage_reap_locked(t->process, child);
		process_reap_locked(child);
	}
	return true;
}

// Each gives whether any child is awaited.
static bool poll_named_child_locked(struct task *t, const struct wait_request *request,
				    struct wait_report *out)
{
	struct task *named = request->pid ? request->pid->task : NULL;
	if (!named || named->process->parent != t->process || !is_awaited(request, named->process))
		return false;
	poll_child_locked(t, request, named->process, out);
	return true;
}

static bool poll_any_child_locked(struct task *t, const struct wait_request *request,
				  struct wait_report *out)
{
	struct tree *changed = &t->process->changed_children;
	TREE_FOR_EACH(child, changed, struct process, changed_node) {
		const struct process_signals *signals = &child->signals;
		if (!child->zombie && !signals->unreported_stop && !signals->unreported_continue)
			tree_remove(changed, &child->changed_node);
		else if (is_awaited(request, child) && poll_child_locked(t, request, child, out))
			return true;
	}
	LIST_FOR_EACH(child, &t->process->children, struct process, sibling_node)
		if (is_awaited(request, child))
			return true;
	return false;
}

static long poll_children(struct task *t, const struct wait_request *request,
			  struct wait_report *out)
{
	GUARD(&tasks_lock);
	bool any = poll_tracees_locked(t, request, out);
	if (!out->number)
		any |= request->type == P_PID ? poll_named_child_locked(t, request, out)
					      : poll_any_child_locked(t, request, out);
	return any ? 0 : -ECHILD;
}

static long wait_for_child(struct task *t, const struct wait_request *request, gaddr usage_out,
			   struct wait_report *out)
{
	WAITING_ON(&t->process->child_changed, WAIT_ANY_EVENT);
	while (TRY(poll_children(t, request, out)) == 0 && !out->number &&
	       !(request->options & WNOHANG))
		TRY(task_sleep(NEVER));
	OWNED(process) process = MOVE(out->process);
	if (!process || gaddr_is_null(usage_out))
		return 0;
	struct usage usage = process_usage(process);
	usage_add(&usage, usage_when_counted(&process->children_usage));
	struct rusage rusage = usage_to_rusage(usage);
	return copy_out(t, usage_out, &rusage, sizeof rusage);
}

// 0 means the caller's process group. NULL if there is no such pid.
static struct pid *pid_named(struct task *t, pid_t number)
{
	GUARD(&tasks_lock);
	struct pid *pid = number ? pid_find_locked(task_pid_ns(t), number) : t->process->group;
	return pid ? pid_get(pid) : NULL;
}

long sys_wait4(struct task *t, pid_t number, gaddr status_out, unsigned options, gaddr usage_out)
{
	if (options & ~(WNOHANG | WUNTRACED | WCONTINUED | WAIT_LINUX_OPTIONS))
		return -EINVAL;
	if (number == INT_MIN)
		return -ESRCH;
	OWNED(pid) pid = number == -1 ? NULL : pid_named(t, number < 0 ? -number : number);
	struct wait_request request = { number == -1 ? P_ALL
					: number > 0 ? P_PID
						     : P_PGID,
					pid, options | WEXITED, number,
					options & __WNOTHREAD ? t : NULL };
	struct wait_report report = { 0 };
	TRY(wait_for_child(t, &request, usage_out, &report));
	if (report.number && !gaddr_is_null(status_out))
		TRY(copy_out(t, status_out, &report.status, sizeof report.status));
	return report.number;
}

static siginfo_t siginfo_of(const struct wait_report *report)
{
	siginfo_t info = { 0 };
	int status = report->status;
	if (!report->number)
		return info;
	info.si_signo = SIGCHLD;
	info.si_pid = report->number;
	info.si_uid = report->uid;
	if (report->trapped) {
		info.si_code = CLD_TRAPPED;
		info.si_status = status >> 8;
	} else if (WIFCONTINUED(status)) {
		info.si_code = CLD_CONTINUED;
		info.si_status = SIGCONT;
	} else {
		info.si_code = WIFSTOPPED(status) ? CLD_STOPPED : exit_code_of(status);
		info.si_status = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status);
	}
	return info;
}

long sys_waitid(struct task *t, int type, pid_t id, gaddr info_out, unsigned options,
		gaddr usage_out)
{
	const unsigned events = WEXITED | WSTOPPED | WCONTINUED;
	if ((options & ~(events | WNOHANG | WNOWAIT | WAIT_LINUX_OPTIONS)) || !(options & events))
		return -EINVAL;
	if (type < P_ALL || type > P_PIDFD || (type != P_ALL && id < (type == P_PID)))
		return -EINVAL;
	OWNED(pid) pid = type == P_PID || type == P_PGID ? pid_named(t, id) : NULL;
	bool nonblocking = type == P_PIDFD && (TRY(pidfd_get_pid(t, id, &pid)) & O_NONBLOCK);
	struct wait_request request = { type == P_PIDFD ? P_PID : type, pid,
					options | (nonblocking ? WNOHANG : 0),
					type == P_PID ? id : -1, options & __WNOTHREAD ? t : NULL };
	struct wait_report report = { 0 };
	TRY(wait_for_child(t, &request, usage_out, &report));
	if (!report.number && !(options & WNOHANG))
		return -EAGAIN;
	siginfo_t info = siginfo_of(&report);
	return gaddr_is_null(info_out)
		       ? 0
		       : copy_out(t, info_out, &info,
				  offsetof(siginfo_t, si_status) + sizeof info.si_status);
}
