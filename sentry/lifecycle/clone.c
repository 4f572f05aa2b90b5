// clone and its kin. The memory is copied by a host fork of the stub.

#include <linux/ptrace.h>
#include <linux/sched.h>
#include <string.h>

#include "sentry/cgroup/cgroup.h"
#include "sentry/ipc/hooks.h"
#include "sentry/keys/keys.h"
#include "sentry/lifecycle/lifecycle.h"
#include "sentry/mm/map.h"
#include "sentry/namespace/namespaces.h"
#include "sentry/perf/perf.h"
#include "sentry/poll/pidfd.h"
#include "sentry/ptrace/ptrace.h"
#include "sentry/seccomp/seccomp.h"
#include "sentry/syscall/handlers.h"
#include "sentry/system/priority.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/fds.h"
#include "sentry/task/origin.h"
#include "sentry/task/signal.h"
#include "sentry/task/sleep.h"
#include "sentry/time/timers.h"
#include "sentry/uaccess/copy.h"

struct clone_request {
	uint64_t flags;
	int exit_signal;
	uint64_t stack, tls;
	gaddr parent_tid, child_tid, pidfd;
	struct file *cgroup;  // for CLONE_INTO_CGROUP
	const pid_t *numbers; // set_tid, or NULL
};

static bool has_all(uint64_t flags, uint64_t all)
{
	return (flags & all) == all;
}

static long check_request(struct task *t, const struct clone_request *request)
{
	uint64_t flags = request->flags;
	if (has_all(flags, CLONE_NEWNS | CLONE_FS) || has_all(flags, CLONE_NEWUSER | CLONE_FS) ||
	    has_all(flags, CLONE_NEWIPC | CLONE_SYSVSEM) ||
	    ((flags & CLONE_SIGHAND) && !(flags & CLONE_VM)))
		return -EINVAL;
	if ((flags & CLONE_THREAD) &&
	    (!(flags & CLONE_SIGHAND) || (flags & (CLONE_NEWUSER | CLONE_NEWPID)) ||
	     t->ns->pid_for_children != task_pid_ns(t)))
		return -EINVAL;
	if (((flags & CLONE_PARENT) && pid_number(t->process->pid, task_pid_ns(t)) == 1) ||
	    has_all(flags, CLONE_PIDFD | CLONE_DETACHED))
		return -EINVAL;
	return (flags & CLONE_SETTLS) && request->tls >= ABI_USER_TOP ? -EPERM : 0;
}

static struct process *process_for_child(struct task *t, const struct clone_request *request)
{
	GUARD(&tasks_lock);
	struct process *parent = t->process;
	signal_actions_recall_locked(parent);
	if (request->flags & CLONE_THREAD)
		return process_get(parent);
	OWNED(signal_actions)
	actions = request->flags & CLONE_SIGHAND
			  ? signal_actions_get(parent->signals.actions)
			  : signal_actions_new(t->account, parent->signals.actions);
	struct process *process = actions ? process_new(t->account, actions) : NULL;
	if (!process)
		return NULL;
	if (request->flags & CLONE_CLEAR_SIGHAND)
		signal_actions_drop_handlers(actions);
	memcpy(process->limits, parent->limits, sizeof process->limits);
	process->oom_score_adj = parent->oom_score_adj;
	process->origin = parent->origin ? origin_get(parent->origin) : NULL;
	process->exit_signal =
		request->flags & CLONE_PARENT ? parent->exit_signal : request->exit_signal;
	t->signals.sent_to_group = 0;
	return process;
}

static long copy_memory(struct task *t, struct task *child, bool share)
{
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	if (share)
		child->mm = mm_get(mm);
	else
		TRY(mm_copy(t->account, mm, &child->mm));
	TRY(guest_thread_clone(t->thread, share, &child->thread));
	if (!share)
		child->mm->space = space_get(guest_thread_space(child->thread));
	return 0;
}

static long copy_resources(struct task *t, struct task *child, const struct clone_request *request)
{
	uint64_t flags = request->flags;
	child->process = process_for_child(t, request);
	child->fds = flags & CLONE_FILES ? fdtable_get(t->fds) : fdtable_copy(t->account, t->fds);
	child->fs = flags & CLONE_FS ? fs_context_get(t->fs) : fs_context_copy(t->account, t->fs);
	if (!child->process || !child->fds || !child->fs)
		return -ENOMEM;
	TRY(namespaces_clone(t, flags, child->fs, &child->cred, &child->ns));
	if (flags & CLONE_SYSVSEM)
		TRY(sem_undo_share(t, child));
	TRY(keys_inherit(t, child, flags & CLONE_THREAD));
	return copy_memory(t, child, flags & CLONE_VM);
}

static void inherit_locked(struct task *t, struct task *child, const struct clone_request *request)
{
	uint64_t flags = request->flags;
	child->regs = t->regs;
	regs_set_result(&child->regs, 0);
	if (request->stack)
		regs_set_sp(&child->regs, request->stack);
	if (flags & CLONE_SETTLS)
		regs_set_tls(&child->regs, request->tls);
	child->set_child_tid = flags & CLONE_CHILD_SETTID ? request->child_tid : gaddr_of(0);
	child->clear_child_tid = flags & CLONE_CHILD_CLEARTID ? request->child_tid : gaddr_of(0);
	child->vfork_parent = flags & CLONE_VFORK ? t : NULL;
	child->personality = t->personality;
	child->login_uid = t->login_uid;
	child->login_session = t->login_session;
	child->has_poison_policy = t->has_poison_policy;
	child->dies_early_of_poison = t->dies_early_of_poison;
	child->memory_policy = t->memory_policy;
	child->timer_slack_ns = child->inherited_timer_slack_ns = t->timer_slack_ns;
	child->fork_server = t->fork_server;
	child->handlers = t->handlers;
	child->no_new_privs = t->no_new_privs;
	child->must_see_syscalls = t->must_see_syscalls;
	child->published.filtered = t->published.filtered;
	seccomp_inherit_locked(t, child);
	memcpy(child->name, t->name, sizeof child->name);
	if ((flags & (CLONE_VM | CLONE_VFORK)) != CLONE_VM)
		child->signals.stack = t->signals.stack;
	struct scheduling *scheduling = &child->scheduling;
	*scheduling = t->scheduling;
	if (scheduling->reset_on_fork) {
		scheduling->policy = scheduling->priority ? SCHED_OTHER : scheduling->policy;
		scheduling->nice = MAX(scheduling->nice, 0);
		scheduling->priority = scheduling->reset_on_fork = 0;
	}
	scheduling_apply_locked(child);
}

static void join_tree_locked(struct task *t, struct process *process, uint64_t flags)
{
	struct process *creator = t->process;
	process_set_parent_locked(process, flags & CLONE_PARENT ? creator->parent : creator);
	process_set_parent_thread_locked(process,
					 flags & CLONE_PARENT ? creator->parent_thread : t);
	process->parent_has_execed = (flags & CLONE_PARENT) && creator->parent_has_execed;
	process_set_group_locked(process, creator->group);
	process_set_session_locked(process, creator->session);
	process->terminal = creator->terminal;
	for (int signal = 1; signal <= ABI_NSIG; signal++)
		if (t->signals.sent_to_group & SIGBIT(signal))
			signal_send_process_locked(
				process, &(siginfo_t){ .si_signo = signal, .si_code = SI_USER });
}

// RLIMIT_NPROC counts every task of the real user.
static long check_task_limit_locked(struct task *t)
{
	uint64_t limit = task_limit(t, RLIMIT_NPROC), count = 0;
	if (tasks_alive < limit || t->cred->uid == 0 || cred_capable(t->cred, CAP_SYS_RESOURCE) ||
	    cred_capable(t->cred, CAP_SYS_ADMIN))
		return 0;
	TREE_FOR_EACH(number, &pid_ns_first(t)->numbers, struct pid_number, node)
		count += number->pid->task && number->pid->task->cred->uid == t->cred->uid;
	return count < limit ? 0 : -EAGAIN;
}

static long check_chosen_numbers(struct task *t, const struct pid_ns *ns, const pid_t *numbers)
{
	for (; numbers && *numbers; numbers++, ns = ns->parent) {
		if (!ns || (*numbers != 1 && !ns->init))
			return -EINVAL;
		if (!cred_capable_in(t->cred, ns->owner, CAP_CHECKPOINT_RESTORE) &&
		    !cred_capable_in(t->cred, ns->owner, CAP_SYS_ADMIN))
			return -EPERM;
	}
	return 0;
}

// Gives the event to report to a tracer, or 0.
static long publish_child(struct task *t, struct task *child, const struct clone_request *request)
{
	GUARD(&tasks_lock);
	if (t->waiter.killed)
		return -EINTR;
	if ((request->flags & (CLONE_FS | CLONE_THREAD)) == CLONE_FS &&
	    process_is_gaining_privileges_locked(t->process))
		return -EAGAIN;
	TRY(check_task_limit_locked(t));
	TRY(check_chosen_numbers(t, child->ns->pid_for_children, request->numbers));
	struct cgroup *cgroup = t->process->cgroup;
	if (request->cgroup)
		TRY(cgroup_for_child_locked(t, request->cgroup, request->flags & CLONE_THREAD,
					    &cgroup));
	child->container = t->container;
	child->process->cgroup = cgroup;
	if (t->perf)
		TRY(perf_inherit_locked(t, child, request->flags & CLONE_THREAD));
	TRY(task_link_locked(child, child->ns->pid_for_children, request->numbers));
	inherit_locked(t, child, request);
	if (cgroup != t->process->cgroup)
		cgroup_receive_locked(child->process, t->process->cgroup);
	signal_set_blocked_locked(child, signal_blocked_locked(t));
	if (!(request->flags & CLONE_THREAD))
		join_tree_locked(t, child->process, request->flags);
	if (t->perf)
		perf_announce_child_locked(t, child);
	task_publish_locked(child);
	task_publish_locked(t);
	return ptrace_inherit_locked(t, child, request->flags, request->exit_signal);
}

// A pidfd whose number is given back if the clone fails.
struct reserved_pidfd {
	struct fdtable *table;
	int fd;
	struct file *file;
};

static void reserved_pidfd_cancel(struct reserved_pidfd *pidfd)
{
	if (pidfd->table)
		fd_commit(pidfd->table, pidfd->fd, NULL, false);
	file_putp(&pidfd->file);
}

static long reserve_pidfd(struct task *t, const struct clone_request *request,
			  struct reserved_pidfd *pidfd)
{
	TRY(pidfd_new(t, request->flags & CLONE_THREAD ? PIDFD_OF_THREAD : 0, &pidfd->file));
	pidfd->fd = (int)TRY(fd_reserve(t, 0));
	pidfd->table = t->fds;
	return copy_out(t, request->pidfd, &pidfd->fd, sizeof pidfd->fd);
}

// Gives the event to report to a tracer, or 0.
static long make_child(struct task *t, struct task *child, const struct clone_request *request,
		       struct reserved_pidfd *pidfd)
{
	TRY(copy_resources(t, child, request));
	if (request->cgroup && request->flags & CLONE_NEWCGROUP)
		TRY(cgroup_ns_move_root(child->ns->cgroup, request->cgroup->inode));
	if (request->flags & CLONE_PIDFD)
		TRY(reserve_pidfd(t, request, pidfd));
	long event = publish_child(t, child, request);
	if (event == -EAGAIN)
		cgroup_explain_refusal(t);
	return event;
}

static void await_vfork(struct task *child)
{
	GUARD(&tasks_lock);
	TASK_SLEEP_WHILE_LOCKED(child->vfork_parent, NEVER);
	child->vfork_parent = NULL;
}

static long clone_task(struct task *t, const struct clone_request *request)
{
	uint64_t flags = request->flags;
	TRY(check_request(t, request));
	OWNED(task) child = task_new(t->account);
	if (!child)
		return -ENOMEM;
	OWNED(worker) worker = NULL;
	TRY(worker_claim(t, &worker));
	CLEANUP(reserved_pidfd_cancel) struct reserved_pidfd pidfd = { 0 };
	int event = (int)make_child(t, child, request, &pidfd);
	if (event < 0) {
		task_release_resources(child);
		if (child->perf)
			perf_exit(child);
		return event;
	}
	OWNED(pid) pid = pid_get(child->pid);

	pid_t number = pid_number(child->pid, task_pid_ns(t));
	if (pidfd.table) {
		pidfd_bind(pidfd.file, child->pid);
		fd_commit(MOVE(pidfd.table), pidfd.fd, pidfd.file, true);
	}
	if (flags & CLONE_PARENT_SETTID)
		IGNORE(copy_out(t, request->parent_tid, &number, sizeof number));
	if (flags & CLONE_VM)
		copy_flush(t);
	if (!(flags & CLONE_THREAD))
		process_timers_fork(child->process);
	worker_start(MOVE(worker), child);
	ptrace_clone_stop(t, event, pid);
	if (flags & CLONE_VFORK) {
		await_vfork(child);
		ptrace_clone_stop(t, PTRACE_EVENT_VFORK_DONE, pid);
	}
	return number;
}

long sys_fork(struct task *t)
{
	return clone_task(t, &(struct clone_request){ .exit_signal = SIGCHLD });
}

long sys_vfork(struct task *t)
{
	return clone_task(t, &(struct clone_request){ CLONE_VM | CLONE_VFORK, SIGCHLD });
}

long sys_clone(struct task *t, unsigned flags, gaddr stack, gaddr parent_tid, gaddr child_tid,
	       uint64_t tls)
{
	if (has_all(flags, CLONE_PIDFD | CLONE_PARENT_SETTID))
		return -EINVAL;
	return clone_task(t, &(struct clone_request){ flags & ~CSIGNAL, (int)(flags & CSIGNAL),
						      stack.raw, tls, parent_tid, child_tid,
						      parent_tid });
}

long sys_clone3(struct task *t, gaddr arguments, size_t size)
{
	const uint64_t known = (UINT32_MAX & ~(CSIGNAL | CLONE_DETACHED)) | CLONE_CLEAR_SIGHAND |
			       CLONE_INTO_CGROUP;
	struct clone_args a;
	if (size < CLONE_ARGS_SIZE_VER0)
		return -EINVAL;
	TRY(copy_struct_in(t, &a, sizeof a, arguments, size));
	if ((a.flags & ~known) || a.exit_signal > ABI_NSIG || !a.set_tid != !a.set_tid_size ||
	    has_all(a.flags, CLONE_SIGHAND | CLONE_CLEAR_SIGHAND) ||
	    ((a.flags & (CLONE_THREAD | CLONE_PARENT)) && a.exit_signal) ||
	    !a.stack != !a.stack_size || !guest_range_is_valid(gaddr_of(a.stack), a.stack_size))
		return -EINVAL;
	if (a.flags & CLONE_INTO_CGROUP && (a.cgroup > INT32_MAX || size < CLONE_ARGS_SIZE_VER2))
		return -EINVAL;
	pid_t numbers[PID_NS_DEPTH_MAX + 1] = { 0 };
	if (a.set_tid_size > PID_NS_DEPTH_MAX)
		return -EINVAL;
	TRY(copy_in(t, numbers, gaddr_of(a.set_tid), a.set_tid_size * sizeof *numbers));
	for (size_t i = 0; i < a.set_tid_size; i++)
		if (numbers[i] < 1 || numbers[i] >= PID_LIMIT)
			return -EINVAL;
	OWNED(file)
	cgroup = a.flags & CLONE_INTO_CGROUP ? fd_get_any(t->fds, (int)a.cgroup, NULL) : NULL;
	if (a.flags & CLONE_INTO_CGROUP && !cgroup)
		return -EBADF;
	return clone_task(t, &(struct clone_request){ a.flags, (int)a.exit_signal,
						      a.stack + a.stack_size, a.tls,
						      gaddr_of(a.parent_tid), gaddr_of(a.child_tid),
						      gaddr_of(a.pidfd), cgroup, numbers });
}
