// The end of a thread, and with the last one, of its process.
//
// Nobody ends a task from outside. exit, a fatal signal, another thread's exec and the death of the
// stub all set waiter.killed, which ends every killable wait. The task then returns up its stack,
// leaves its loop and calls task_exit, which has these steps:
//
// 1. It lets its own tracees go, and stops for PTRACE_EVENT_EXIT if its tracer asked.
// 2. It releases its robust futexes and wakes those who join it. That needs the stub, so it comes
//    before the stub is killed.
// 3. It drops its descriptors, directories and namespaces, and then its stub and memory.
// 4. It leaves the thread list, and its children to another thread. Any thread but the leader gives
//    up its pid here.
// 5. The last thread ends the process: it reparents the children, hangs up orphaned jobs and tells
//    the parent. If it is a namespace's init, it first kills the rest and waits for them.
//
// The parent is told last, so when wait returns, the child's files are closed. The leader stays as
// a zombie until it is reaped (sentry/task/reap.c). A tracer hears of an exit before the parent
// does.

#include <poll.h>
#include <sys/wait.h>

#include "platform/shortcuts.h"
#include "sentry/fd/fdtable.h"
#include "sentry/futex/futex.h"
#include "sentry/ipc/hooks.h"
#include "sentry/keys/keys.h"
#include "sentry/lifecycle/lifecycle.h"
#include "sentry/mm/mm.h"
#include "sentry/namespace/namespaces.h"
#include "sentry/perf/perf.h"
#include "sentry/ptrace/ptrace.h"
#include "sentry/published/published.h"
#include "sentry/seccomp/seccomp.h"
#include "sentry/syscall/handlers.h"
#include "sentry/system/usage.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/origin.h"
#include "sentry/task/signal.h"
#include "sentry/time/timers.h"
#include "sentry/tty/tty.h"
#include "sentry/uring/uring.h"

// For the init of a pid namespace, which outlasts the others in it.
static struct waitq some_process_ended = WAITQ_INIT;

long sys_exit(struct task *t, int code)
{
	GUARD(&tasks_lock);
	// Whoever joins it is woken by its stub, which may be throttled or frozen for any time.
	guest_thread_set_unhurried(t->thread, !t->waiter.killed);
	task_leave_locked(t, W_EXITCODE(code & 0xff, 0));
	return 0;
}

long sys_exit_group(struct task *t, int code)
{
	hints_on_exit(t, code & 0xff);
	GUARD(&tasks_lock);
	if (!t->process->group_exec_task)
		process_kill_locked(t->process, W_EXITCODE(code & 0xff, 0));
	return 0;
}

void task_leave_mm(struct task *t)
{
	if (t->issuers)
		uring_leave(t);
	if (t->thread) {
		published_withdraw(t);
		futex_leave_mm(t);
		guest_thread_flush(t->thread);
	}
	GUARD(&tasks_lock);
	if (t->vfork_parent)
		waiter_wake(&MOVE(t->vfork_parent)->waiter);
}

void task_swap_mm(struct task *t, struct guest_thread *thread, struct mm *mm)
{
	OWNED(mm) old_mm = t->mm;
	bool is_kept = thread && thread == t->thread;
	OWNED(guest_thread) old_thread = is_kept ? NULL : t->thread;
	GUARD(&tasks_lock);
	sigbits blocked = signal_blocked_locked(t);
	if (is_kept)
		*guest_thread_answers(thread) = (struct answers){ 0 };
	else
		usage_leave_stub_locked(t);
	t->thread = thread;
	t->mm = mm;
	signal_set_blocked_locked(t, blocked);
	task_publish_locked(t);
}

void task_release_resources(struct task *t)
{
	keys_release(t);
	sem_undo_release(t);
	shm_release_unattached(t);
	OWNED(namespaces) ns = t->ns;
	OWNED(fs_context) fs = t->fs;
	OWNED(fdtable) fds = t->fds;
	GUARD(&tasks_lock);
	t->ns = NULL;
	t->fs = NULL;
	t->fds = NULL;
}

static void send_parent_death_signals_locked(struct process *child)
{
	LIST_FOR_EACH(thread, &child->threads, struct task, thread_node) {
		siginfo_t info = { .si_signo = thread->parent_death_signal, .si_code = SI_USER };
		if (info.si_signo)
			signal_send_process_locked(child, &info);
	}
}

// With no heir the process is ending, and its children are told once, when it has.
static void bequeath_children_locked(struct task *t)
{
	if (list_is_empty(&t->children))
		return;
	struct task *heir = process_live_thread_locked(t->process);
	LIST_FOR_EACH(child, &t->children, struct process, thread_sibling_node) {
		process_set_parent_thread_locked(child, heir);
		if (heir)
			send_parent_death_signals_locked(child);
	}
	waitq_wake(&t->process->child_changed, WAIT_ANY_EVENT); // for __WNOTHREAD
}

// Gives whether it was the last.
static bool leave_process(struct task *t)
{
	struct process *process = t->process;
	GUARD(&tasks_lock);
	task_mark_exited_locked(t);
	seccomp_end_call(t);
	seccomp_filter_put(atomic_exchange(&t->seccomp, NULL)); // its listener may hang up now
	bequeath_children_locked(t);
	struct usage usage = task_usage_locked(t);
	io_counters_add(&process->io, &t->io);
	usage_add(&process->exited_usage, usage);
	usage_add(&t->container->exited_usage, usage);
	usage_add(&origin_of(t)->exited_usage, usage);
	signal_queue_discard_locked(&t->signals.queue, ~(sigbits)0);
	signal_recheck_locked(t);
	if (t != process->leader) {
		ptrace_holds_exit_locked(t);
		task_unlink_locked(t);
	}
	if (process->group_exec_task)
		waiter_wake(&process->group_exec_task->waiter);
	if (process->thread_count) {
		process_check_stopped_locked(process);
		return false;
	}
	if (!process->exiting)
		process->wait_status = t->exit_status;
	process->exiting = true;
	return true;
}

static struct process *find_reaper_locked(const struct process *process)
{
	const struct pid_ns *ns = process->pid->ns;
	for (struct process *up = process->parent; up && up->pid->ns == ns && process != ns->init;
	     up = up->parent)
		if (up->is_subreaper && !up->exiting)
			return up;
	return ns->closed ? NULL : ns->init;
}

// POSIX: stopped jobs that nobody is left to continue are hung up.
static void hang_up_if_orphaned_locked(struct pid *group)
{
	bool has_stopped = false;
	LIST_FOR_EACH(member, &group->group, struct process, group_node)
		has_stopped |= member->signals.stop_signal && !member->exiting;
	if (!has_stopped || !group_is_orphaned_locked(group))
		return;
	siginfo_t hang_up = siginfo_from_kernel(SIGHUP), go_on = siginfo_from_kernel(SIGCONT);
	signal_send_group_locked(group, &hang_up);
	signal_send_group_locked(group, &go_on);
}

static bool ties_group_to_session(const struct process *parent, const struct process *child)
{
	return parent && parent->group != child->group && parent->session == child->session;
}

static void reparent_children_locked(struct process *process)
{
	struct process *reaper = find_reaper_locked(process);
	LIST_FOR_EACH(child, &process->children, struct process, sibling_node) {
		process_set_parent_locked(child, reaper);
		child->exit_signal = SIGCHLD;
		send_parent_death_signals_locked(child);
		if (ties_group_to_session(process, child))
			hang_up_if_orphaned_locked(child->group);
		if (child->zombie)
			process_announce_zombie_locked(child);
	}
}

// Of the other processes that init's namespace sees, the first from *number up that has not ended.
static struct process *next_running_locked(struct process *init, pid_t *number)
{
	struct pid_ns *ns = init->pid->ns;
	for (struct task *t; (t = task_from_locked(ns, *number)); ++*number) {
		*number = pid_number(t->pid, ns);
		if (t->process != init && !t->process->zombie)
			return t->process;
	}
	return NULL;
}

static void kill_namespace(struct process *init)
{
	WAITING_ON(&some_process_ended, WAIT_ANY_EVENT);
	GUARD(&tasks_lock);
	init->pid->ns->closed = true;
	struct process *other;
	for (pid_t number = 1; (other = next_running_locked(init, &number)); number++)
		process_kill_locked(other, SIGKILL);
	for (pid_t number = 1; next_running_locked(init, &number);) {
		mutex_unlock(&tasks_lock);
		wait_uninterruptible(NEVER);
		mutex_lock(&tasks_lock);
	}
}

static void end_process(struct process *process)
{
	process_timers_exit(process);
	if (pid_number(process->pid, process->pid->ns) == 1)
		kill_namespace(process);
	{
		GUARD(&tasks_lock);
		signal_queue_discard_locked(&process->signals.queue, ~(sigbits)0);
		process->zombie = true;
		terminal_exit_locked(process);
		reparent_children_locked(process);
		if (ties_group_to_session(process->parent, process))
			hang_up_if_orphaned_locked(process->group);
		waitq_wake(&process->pid->exited, POLLIN);
		waitq_wake(&some_process_ended, WAIT_ANY_EVENT);
		process_announce_zombie_locked(process);
	}
	if (process->observer)
		process->observer->exited(process->observer, process->wait_status);
}

void task_exit(struct task *t)
{
	{
		// If nobody asked for this, the host killed the stub.
		GUARD(&tasks_lock);
		if (!t->leaving && !t->process->group_exec_task) {
			origin_of(t)->host_killed_one |= !t->process->exiting;
			process_kill_locked(t->process, SIGKILL);
		}
	}
	ptrace_exit(t);
	task_leave_mm(t);
	task_release_resources(t);
	if (t->perf)
		perf_exit(t);
	task_swap_mm(t, NULL, NULL);
	if (leave_process(t))
		end_process(t->process);
}
