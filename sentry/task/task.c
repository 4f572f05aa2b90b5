// Tasks and processes as objects: making them, linking them, and what others may ask of them.

#include "base/log.h"
#include "fs/vfs/landlock.h"
#include "platform/shortcuts.h"
#include "sentry/fd/fdtable.h"
#include "sentry/mm/mm.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/fds.h"
#include "sentry/task/life.h"
#include "sentry/task/origin.h"
#include "sentry/task/seccomp_state.h"
#include "sentry/task/signal.h"
#include <sys/personality.h>

// Roughly what a task costs outside the heap: two host threads, their stacks and a slot.
enum { TASK_OVERHEAD = 64 << 10 };

struct mutex tasks_lock = MUTEX_INIT(RANK_TASKS);
size_t tasks_alive;
atomic_bool futex_waitv_was_used;
static _Thread_local struct task *current;

struct task *task_current(void)
{
	return current;
}

void task_set_current(struct task *t)
{
	current = t;
	log_origin = t ? origin_of(t)->id : 0;
}

struct task *task_new(struct account *account)
{
	if (account_charge(account, TASK_OVERHEAD) < 0)
		return NULL;
	struct task *t = NEW(account, struct task);
	if (!t) {
		account_refund(account, TASK_OVERHEAD);
		return NULL;
	}
	ref_init(&t->ref);
	t->account = account;
	static struct container_cgroup unlimited;
	t->container = &unlimited;
	t->started_at = clock_read(CLOCK_BOOTTIME);
	t->syscall_nr = -1;
	return t;
}

void task_put(struct task *t)
{
	if (!ref_put(&t->ref))
		return;
	CHECK(!t->ns && !t->sem_undo);
	seccomp_filter_put(t->seccomp);
	guest_thread_putp(&t->thread);
	mm_putp(&t->mm);
	fdtable_putp(&t->fds);
	fs_context_putp(&t->fs);
	cred_putp(&t->cred);
	pid_putp(&t->pid);
	process_putp(&t->process);
	account_refund(t->account, TASK_OVERHEAD);
	mem_free(t);
}

struct process *process_new(struct account *account, struct signal_actions *actions)
{
	struct process *process = NEW(account, struct process);
	if (!process)
		return NULL;
	ref_init(&process->ref);
	process->started_at = clock_read(CLOCK_BOOTTIME);
	waitq_init(&process->child_changed);
	waitq_init(&process->signal_queued);
	process->signals.actions = signal_actions_get(actions);
	process->exit_signal = SIGCHLD;
	return process;
}

void process_put(struct process *process)
{
	while (process && ref_put(&process->ref)) {
		SCRATCH struct process *last = process;
		signal_actions_put(last->signals.actions);
		pid_putp(&last->pid);
		origin_putp(&last->origin);
		mem_free(last->first_program);
		mem_free(last->signals.dump);
		process = last->reaper;
	}
}

static bool has_room_locked(struct task *t)
{
	t->process->cgroup = t->process->cgroup ?: &t->container->root;
	return tasks_alive < TASKS_MAX && cgroup_admits_locked(t);
}

long task_link_locked(struct task *t, struct pid_ns *ns, const pid_t *chosen)
{
	OWNED(pid) pid = NULL;
	TRY(has_room_locked(t) ? pid_new_locked(t->account, ns, chosen, &pid) : -EAGAIN);
	return task_link_as_locked(t, pid);
}

long task_link_as_locked(struct task *t, struct pid *pid)
{
	struct process *process = t->process;
	struct pid_ns *ns = pid->ns;
	if (!has_room_locked(t))
		return -EAGAIN;
	if (!process->leader)
		process_set_cgroup_locked(process, process->cgroup);
	t->pid = pid_get(pid);
	t->pid->task = task_get(t);
	list_append(&process->threads, &t->thread_node);
	process->thread_count++;
	if (!process->leader) {
		process->leader = t;
		process->pid = pid_get(t->pid);
		if (pid_number(t->pid, ns) == 1)
			ns->init = process;
	}
	tasks_alive++;
	cgroup_count_tasks_locked(process->cgroup, 1, 1);
	t->container->forks++;
	return 0;
}

void task_mark_exited_locked(struct task *t)
{
	t->exited = true;
	list_remove(&t->process->threads, &t->thread_node);
	t->process->thread_count--;
	cgroup_count_tasks_locked(t->process->cgroup, 0, -1);
}

void task_unlink_locked(struct task *t)
{
	t->pid->task = NULL;
	t->pid->wait_status = task_exit_status_locked(t);
	waitq_wake(&t->pid->exited, WAIT_ANY_EVENT); // its pidfds hang up
	pid_retire_locked(t->pid);
	tasks_alive--;
	cgroup_count_tasks_locked(t->process->cgroup, -1, 0);
	task_put(t);
}

void process_note_change_locked(struct process *process)
{
	if (process->parent && !process->changed_node.height)
		tree_insert(&process->parent->changed_children, &process->changed_node,
			    process->sibling_order);
}

struct task *process_live_thread_locked(const struct process *process)
{
	LIST_FOR_EACH(thread, &process->threads, struct task, thread_node)
		if (!thread->waiter.killed)
			return thread;
	return NULL;
}

void process_set_parent_thread_locked(struct process *process, struct task *thread)
{
	if (process->parent_thread)
		list_remove(&process->parent_thread->children, &process->thread_sibling_node);
	process->parent_thread = thread;
	if (thread)
		list_append(&thread->children, &process->thread_sibling_node);
}

void process_set_parent_locked(struct process *process, struct process *parent)
{
	static uint64_t adoptions;
	bool has_changed = process->changed_node.height;
	if (process->parent) {
		list_remove(&process->parent->children, &process->sibling_node);
		tree_remove(&process->parent->changed_children, &process->changed_node);
	}
	process->parent = parent;
	process_set_parent_thread_locked(process,
					 parent ? process_live_thread_locked(parent) : NULL);
	process->sibling_order = adoptions++;
	if (parent)
		list_append(&parent->children, &process->sibling_node);
	if (has_changed)
		process_note_change_locked(process);
	LIST_FOR_EACH(thread, &process->threads, struct task, thread_node)
		task_publish_locked(thread);
}

struct outlook task_outlook(struct task *t)
{
	return (struct outlook){ t->account, t->cred, t->fs, task_pid_ns(t) };
}

// A filter, or a limit that allows no descriptor, keeps a task from asking what others may.
bool task_suits_view_locked(struct task *t, const struct name_view *view)
{
	struct outlook outlook = task_outlook(t);
	return !t->must_see_syscalls && t->process->limits[RLIMIT_NOFILE].rlim_max &&
	       landlock_shows_all(t->cred, t->fs) && view_suits(view, &outlook);
}

void task_publish_locked(struct task *t)
{
	if (!t->thread)
		return;
	if (t->mm && t->mm->view && t->fs && !task_suits_view_locked(t, t->mm->view))
		view_retire(t->mm->view);
	struct answers *answers = guest_thread_answers(t->thread);
	const struct process *process = t->process;
	const struct pid_ns *ns = task_pid_ns(t);
	const struct cred *cred = t->cred;
	answers->pid = pid_number(process->pid, ns);
	answers->tid = pid_number(t->pid, ns);
	answers->parent = process->parent ? pid_number(process->parent->pid, ns) : 0;
	answers->uid = cred_show_uid(cred, cred->uid);
	answers->euid = cred_show_uid(cred, cred->euid);
	answers->gid = cred_show_gid(cred, cred->gid);
	answers->egid = cred_show_gid(cred, cred->egid);
	// In a new user namespace, ids change their look when its maps are written.
	bool ids_are_mapped = cred->user_ns->uids.count && cred->user_ns->gids.count;
	answers->stack_limit[0] = process->limits[RLIMIT_STACK].rlim_cur;
	answers->stack_limit[1] = process->limits[RLIMIT_STACK].rlim_max;
	answers->files_limit[0] = process->limits[RLIMIT_NOFILE].rlim_cur;
	answers->files_limit[1] = process->limits[RLIMIT_NOFILE].rlim_max;
	answers->may_map = task_limit(t, RLIMIT_AS) == RLIM_INFINITY &&
			   task_limit(t, RLIMIT_DATA) == RLIM_INFINITY &&
			   !(t->personality & READ_IMPLIES_EXEC);
	answers->filtered = t->published.filtered;
	answers->reports_wakes = futex_waitv_was_used;
	bool is_on = ids_are_mapped && !t->must_see_syscalls && !t->trace.tracer &&
		     !t->user_dispatch.is_on && space_published(guest_thread_space(t->thread));
	t->published.table_user.is_allowed = is_on;
	answers->enabled = is_on;
}

struct task *task_find_locked(struct task *t, pid_t number)
{
	struct pid *pid = number ? pid_find_locked(task_pid_ns(t), number) : t->pid;
	return pid ? pid->task : NULL;
}

struct task *task_find(struct task *t, pid_t number)
{
	GUARD(&tasks_lock);
	struct task *found = task_find_locked(t, number);
	return found ? task_get(found) : NULL;
}

struct task *task_from_locked(struct pid_ns *ns, pid_t number)
{
	for (struct pid *pid; (pid = pid_from_locked(ns, number)); number = pid_number(pid, ns) + 1)
		if (pid->task)
			return pid->task;
	return NULL;
}

struct pid_ns *pid_ns_first(const struct task *t)
{
	struct pid_ns *ns = task_pid_ns(t);
	while (ns->parent)
		ns = ns->parent;
	return ns;
}

void task_set_cred(struct task *t, struct cred *cred)
{
	task_stop_mirror(t);
	OWNED(cred) old = t->cred;
	GUARD(&tasks_lock);
	bool gains = cred->user_ns == old->user_ns && (cred->permitted & ~old->permitted);
	if (old->euid != cred->euid || old->egid != cred->egid || old->fsuid != cred->fsuid ||
	    old->fsgid != cred->fsgid || gains) {
		if (t->mm)
			t->mm->dumpable = 0;
		t->parent_death_signal = 0;
	}
	t->cred = cred;
	task_publish_locked(t);
}

void task_act_as(struct task *t, struct cred *cred)
{
	task_stop_mirror(t);
	GUARD(&tasks_lock);
	if (cred)
		t->real_cred = t->cred;
	t->cred = cred ?: MOVE(t->real_cred);
	if (!cred) // in case another task has had the borrowed ids published
		task_publish_locked(t);
}

bool task_may_inspect_locked(struct task *t, struct task *target, bool by_fs_ids)
{
	const struct cred *own = t->cred, *other = task_real_cred_locked(target);
	const struct mm *mm = target->mm;
	if (t->process == target->process)
		return true;
	if (!domain_reaches(own->domain, other->domain, SCOPE_PTRACE))
		return false;
	if (mm && !mm->dumpable && !cred_capable_in(own, mm->user_ns, CAP_SYS_PTRACE))
		return false;
	if (cred_capable_in(own, other->user_ns, CAP_SYS_PTRACE))
		return true;
	uid_t uid = by_fs_ids ? own->fsuid : own->uid;
	gid_t gid = by_fs_ids ? own->fsgid : own->gid;
	uint64_t capabilities = by_fs_ids ? own->effective : own->permitted;
	return uid == other->uid && uid == other->euid && uid == other->suid && gid == other->gid &&
	       gid == other->egid && gid == other->sgid && own->user_ns == other->user_ns &&
	       !(other->permitted & ~capabilities);
}

bool process_is_gaining_privileges_locked(const struct process *process)
{
	LIST_FOR_EACH(thread, &process->threads, struct task, thread_node)
		if (thread->trace.gaining_privileges)
			return true;
	return false;
}

char task_state_locked(const struct task *t)
{
	if (t->exited)
		return 'Z';
	if (t->trace.stop)
		return 't';
	if (t->signals.stopped)
		return 'T';
	return t->waiter.asleep || (t->thread && guest_thread_is_parked(t->thread)) ? 'S' : 'R';
}

void usage_add(struct usage *sum, struct usage more)
{
	sum->user_ns += more.user_ns;
	sum->system_ns += more.system_ns;
	sum->sleeps += more.sleeps;
	sum->counts.minor_faults += more.counts.minor_faults;
	sum->counts.major_faults += more.counts.major_faults;
	sum->counts.preemptions += more.counts.preemptions;
	sum->counts.peak_rss = MAX(sum->counts.peak_rss, more.counts.peak_rss);
	sum->stubs_left += more.stubs_left;
	sum->stubs_counted += more.stubs_counted;
}

struct usage task_usage_locked(const struct task *t)
{
	struct usage usage = { 0 };
	if (t->thread)
		guest_thread_cpu_time(t->thread, &usage.user_ns, &usage.system_ns);
	usage_add(&usage, t->past_usage);
	usage.sleeps = t->waiter.sleeps + (t->thread ? guest_thread_parkings(t->thread) : 0);
	return usage;
}

void io_counters_add(struct io_counters *sum, const struct io_counters *more)
{
	sum->read_bytes += more->read_bytes;
	sum->written_bytes += more->written_bytes;
	sum->reads += more->reads;
	sum->writes += more->writes;
	sum->stored_bytes += more->stored_bytes;
}

struct usage process_usage_locked(const struct process *process)
{
	struct usage usage = process->exited_usage;
	LIST_FOR_EACH(thread, &process->threads, struct task, thread_node)
		usage_add(&usage, task_usage_locked(thread));
	return usage;
}

int task_exit_status_locked(const struct task *t)
{
	return t->process->exiting ? t->process->wait_status : t->exit_status;
}
