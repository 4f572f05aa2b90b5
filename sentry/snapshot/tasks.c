// Processes and tasks in a snapshot, parents first. What they hold is in holdings.c.
#include "sentry/futex/futex.h"
#include "sentry/lifecycle/lifecycle.h"
#include "sentry/mm/patch.h"
#include "sentry/mm/save.h"
#include "sentry/namespace/namespaces.h"
#include "sentry/poll/poll.h"
#include "sentry/published/published.h"
#include "sentry/seccomp/seccomp.h"
#include "sentry/snapshot/snapshot.h"
#include "sentry/syscall/dispatch.h"
#include "sentry/system/usage.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/freeze.h"
#include "sentry/task/life.h"
#include "sentry/task/save.h"
#include "sentry/task/signal.h"
#include "sentry/time/timers.h"
#include "sentry/tty/tty.h"

static const struct snapshot_kind process_kind;

struct birth {
	struct sandbox_parts *parts;
	struct process *process;
};

// Far more than can be used, and far from an overflow when many are added.
#define USAGE_MAX (INT64_C(1) << 46 << 10)

static long code_usage(struct snapshot *s, struct usage *usage)
{
	struct stub_counts *counts = &usage->counts;
	TRY(SNAP(s, usage->user_ns, usage->system_ns, usage->sleeps, counts->peak_rss));
	if (s->version >= 2)
		TRY(SNAP(s, counts->minor_faults, counts->major_faults, counts->preemptions));
	return SNAP_CHECK(s, (uint64_t)(usage->user_ns | usage->system_ns) < USAGE_MAX);
}

// What restart_syscall is to go on with.
static long code_restart(struct snapshot *s, struct restart *restart)
{
	static long (*const calls[])(struct task *, const struct restart *) = { NULL, resume_sleep,
										resume_poll,
										resume_futex_wait };
	size_t call = 0;
	while (call < ARRAY_SIZE(calls) && calls[call] != restart->resume)
		call++;
	TRY(SNAP(s, call, restart->deadline, restart->address.raw, restart->values[0],
		 restart->values[1], restart->values[2]));
	TRY(SNAP_CHECK(s, call < ARRAY_SIZE(calls) && restart->deadline >= 0));
	restart->resume = calls[call];
	return 0;
}

static long code_call(struct snapshot *s, struct task *t)
{
	struct regs regs = t->regs;
	uint64_t words[sizeof regs / sizeof(uint64_t)]; // as ptrace has them
	if (t->mm)
		patches_leave_trampoline(t->mm, &regs);
	memcpy(words, &regs, sizeof words);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		TRY(SNAP(s, words[i]));
	if (s->loading)
		memcpy(&t->regs, words, sizeof words);
	struct call_progress *call = &t->waiter.call;
	TRY(SNAP(s, t->syscall_nr, call->resumes, call->deadline, call->done));
	TRY(SNAP_CHECK(s, call->deadline >= 0 && call->done <= INT32_MAX));
	return code_restart(s, &t->restart);
}

static long code_signals_locked(struct snapshot *s, struct task *t)
{
	struct task_signals *signals = &t->signals;
	sigbits blocked = signal_blocked_locked(t);
	TRY(SNAP(s, blocked, signals->saved_mask, signals->restore_mask, signals->stopped,
		 t->parent_death_signal));
	TRY(SNAP(s, signals->stack.base, signals->stack.flags, signals->stack.size,
		 signals->last_fault.address, signals->last_fault.trap, signals->last_fault.error));
	TRY(SNAP_CHECK(s, !t->parent_death_signal || signal_is_valid(t->parent_death_signal)));
	if (s->loading) {
		signals->blocked = blocked;
		t->process->signals.stopped += signals->stopped;
	}
	return snapshot_signal_queue_locked(s, &signals->queue);
}

static long code_io(struct snapshot *s, struct io_counters *io)
{
	TRY(SNAP(s, io->read_bytes, io->written_bytes, io->reads, io->writes));
	return s->version >= 3 ? SNAP(s, io->stored_bytes) : 0;
}

static long code_settings_locked(struct snapshot *s, struct task *t)
{
	struct scheduling *scheduling = &t->scheduling;
	TRY(SNAP(s, scheduling->policy, scheduling->priority, scheduling->nice,
		 scheduling->io_priority, scheduling->reset_on_fork));
	TRY(SNAP_CHECK(s, scheduling->nice >= PRIO_MIN && scheduling->nice < PRIO_MAX));
	for (size_t i = 0; i < ARRAY_SIZE(scheduling->affinity); i++)
		TRY(SNAP(s, scheduling->affinity[i]));
	TRY(SNAP(s, t->started_at, t->clear_child_tid.raw, t->robust_list.raw, t->personality,
		 t->timer_slack_ns, t->inherited_timer_slack_ns, t->exit_status, t->no_new_privs));
	TRY(memory_policy_snapshot(s, &t->memory_policy));
	if (s->version >= 2)
		TRY(SNAP(s, t->has_poison_policy, t->dies_early_of_poison));
	if (s->version >= 3)
		TRY(SNAP(s, t->login_uid, t->login_session) ?: code_io(s, &t->io));
	if (s->version >= 3)
		TRY(SNAP(s, t->user_dispatch.is_on, t->user_dispatch.start, t->user_dispatch.len,
			 t->user_dispatch.selector.raw));
	TRY(snapshot_bytes(s, t->name, sizeof t->name - 1));
	struct usage usage = task_usage_locked(t);
	TRY(code_usage(s, &usage));
	if (s->loading) {
		t->past_usage = usage;
		t->waiter.sleeps = usage.sleeps;
	}
	return SNAP_CHECK(s, t->started_at >= 0);
}

static long link_loaded(struct snapshot *s, struct task *t, struct pid *pid, bool has_exited)
{
	struct process *process = t->process;
	GUARD(&tasks_lock);
	TRY(SNAP_CHECK(s,
		       !pid->task &&
			       (process->leader
					? !has_exited && !t->is_idle && !process->leader->is_idle &&
						  pid->ns == process->pid->ns
					: !pid->ns->init == (pid_number(pid, pid->ns) == 1))));
	TRY(SNAP_CHECK(s, !t->is_idle || (!has_exited && !pid->ns->parent && !pid->ns->init)));
	TRY(pid_claim_locked(s, pid));
	if (task_link_as_locked(t, pid) < 0)
		return snapshot_refuse(s, "it has more processes and threads than --pids allows");
	t->waiter.asleep = t->is_idle;
	if (has_exited)
		task_mark_exited_locked(t);
	return 0;
}

static long make_task(struct snapshot *s, const struct birth *birth, bool is_idle,
		      struct task **out)
{
	struct task *t = *out = task_new(s->account);
	if (!t)
		return -ENOMEM;
	t->process = process_get(birth->process);
	t->is_idle = is_idle;
	t->container = is_idle ? t->container : birth->parts->cgroup;
	t->fork_server = birth->parts->fork_server;
	t->handlers = birth->parts->handlers;
	t->must_see_syscalls = syscall_trace_is_enabled() || published_is_turned_off();
	return 0;
}

static long code_task(struct snapshot *s, void **object, void *context)
{
	struct task *t = *object;
	if (t && (t->trace.tracer || !list_is_empty(&t->process->tracees)))
		return snapshot_refuse(s, "%s is tracing or being traced", t->name);
	struct pid *pid = t ? t->pid : NULL;
	struct cred *cred = t ? t->cred : NULL;
	bool is_idle = t && t->is_idle, has_exited = t && t->exited;
	TRY(snapshot_object(s, &pid_kind, &pid, NULL));
	TRY(snapshot_object(s, &cred_kind, &cred, NULL));
	TRY(SNAP(s, is_idle, has_exited));
	if (s->loading) {
		TRY(make_task(s, context, is_idle, &t));
		t->cred = cred_get(cred);
		TRY(link_loaded(s, t, pid, has_exited));
		*object = t;
	}
	TRY(code_call(s, t));
	TRY(seccomp_snapshot(s, t));
	if (!s->loading)
		task_usage(t); // which brings the host's counts up to date
	GUARD(&tasks_lock);
	TRY(code_signals_locked(s, t));
	return code_settings_locked(s, t);
}

DEFINE_SNAPSHOT_KIND(task, .code = code_task);

static long code_threads(struct snapshot *s, struct birth *birth)
{
	struct process *process = birth->process;
	size_t count = s->object_count;
	struct task *leader = process->leader;
	TRY(snapshot_object(s, &task_kind, &leader, birth));
	TRY(SNAP_CHECK(s, s->object_count > count));
	LIST_FOR_EACH(thread, &process->threads, struct task, thread_node)
		if (thread != leader)
			TRY(snapshot_optional(s, &task_kind, &thread, birth));
	for (struct task *thread = NULL;;) {
		TRY(snapshot_optional(s, &task_kind, &thread, birth));
		if (!thread)
			return 0;
	}
}

static long code_process_fields_locked(struct snapshot *s, struct process *p)
{
	TRY(SNAP(s, p->started_at, p->exit_signal, p->wait_status, p->oom_score_adj,
		 p->is_subreaper, p->has_execed, p->parent_has_execed));
	TRY(code_io(s, &p->io));
	for (int resource = 0; resource < RLIM_NLIMITS; resource++)
		TRY(SNAP(s, p->limits[resource].rlim_cur, p->limits[resource].rlim_max));
	TRY(code_usage(s, &p->exited_usage) ?: code_usage(s, &p->children_usage));
	struct process_signals *signals = &p->signals;
	TRY(SNAP(s, signals->stop_signal, signals->unreported_stop, signals->unreported_continue,
		 signals->stop_is_complete));
	TRY(SNAP_CHECK(s, p->started_at >= 0 && (unsigned)signals->stop_signal <= ABI_NSIG &&
				  (unsigned)signals->unreported_stop <= ABI_NSIG));
	return snapshot_signal_queue_locked(s, &signals->queue);
}

static long join_tree_locked(struct snapshot *s, struct process *process, struct process *parent,
			     struct pid *group, struct pid *session)
{
	TRY(SNAP_CHECK(s,
		       !parent || (!parent->zombie && pid_number(process->pid, parent->pid->ns))));
	TRY(pid_claim_locked(s, group) ?: pid_claim_locked(s, session));
	process_set_parent_locked(process, parent);
	process_set_group_locked(process, group);
	process_set_session_locked(process, session);
	process_note_change_locked(process); // wait finds out if there is none
	process->zombie = process->exiting = process->timers_ended = !process->thread_count;
	return 0;
}

static long code_parent_thread(struct snapshot *s, struct process *process)
{
	struct pid *pid = process->parent_thread ? process->parent_thread->pid : NULL;
	TRY(snapshot_optional(s, &pid_kind, &pid, NULL));
	if (!s->loading || !pid)
		return 0;
	GUARD(&tasks_lock);
	TRY(SNAP_CHECK(s,
		       pid->task && !pid->task->exited && pid->task->process == process->parent));
	process_set_parent_thread_locked(process, pid->task);
	return 0;
}

static long code_process(struct snapshot *s, void **object, void *context)
{
	struct process *process = *object, *parent = process ? process->parent : NULL;
	struct signal_actions *actions = process ? process->signals.actions : NULL;
	struct pid *group = process ? process->group : NULL;
	struct pid *session = process ? process->session : NULL;
	TRY(snapshot_optional(s, &process_kind, &parent, context));
	TRY(snapshot_object(s, &signal_actions_kind, &actions, NULL));
	TRY(snapshot_object(s, &pid_kind, &group, NULL));
	TRY(snapshot_object(s, &pid_kind, &session, NULL));
	if (!(process = *object = process ?: process_new(s->account, actions)))
		return -ENOMEM;
	TRY(code_threads(s, &(struct birth){ context, process }));
	GUARD(&tasks_lock);
	if (s->loading)
		TRY(join_tree_locked(s, process, parent, group, session));
	return code_process_fields_locked(s, process);
}

static long finish_process(struct snapshot *s, void *object)
{
	TRY(code_parent_thread(s, object));
	return process_timers_snapshot(s, object) ?: terminal_snapshot(s, object);
}

static void put_process(void *process)
{
	process_put(process);
}

static const struct snapshot_kind process_kind = { "process", NULL, code_process, finish_process,
						   put_process };

// The next, by its pid, that has no parent. Only those that are launched meanwhile can come.
static struct process *next_root(struct pid_ns *ns, const struct process *after)
{
	GUARD(&tasks_lock);
	struct task *t = task_from_locked(ns, after ? pid_number(after->pid, ns) + 1 : 0);
	while (t && (t != t->process->leader || t->process->parent || t->process->first_program))
		t = task_from_locked(ns, pid_number(t->pid, ns) + 1);
	return t ? t->process : NULL;
}

static struct process *next_process(struct pid_ns *ns, struct process *at)
{
	if (at && !list_is_empty(&at->children))
		return LIST_FIRST_ITEM(&at->children, struct process, sibling_node);
	for (; at && at->parent; at = at->parent)
		if (at->sibling_node.next)
			return ITEM_OF(at->sibling_node.next, struct process, sibling_node);
	return next_root(ns, at);
}

long snapshot_processes(struct snapshot *s, struct sandbox_parts *parts)
{
	struct pid_ns *ns = parts->ns->pid_for_children;
	if (parts->main && (parts->main->first_program || parts->main->zombie))
		return snapshot_refuse(s, "its program is not running");
	struct process *process = NULL;
	do {
		process = s->loading ? NULL : next_process(ns, process);
		TRY(snapshot_optional(s, &process_kind, &process, parts));
	} while (process);
	TRY(snapshot_optional(s, &process_kind, &parts->main, parts));
	TRY(SNAP_CHECK(s, ns->init && !ns->init->zombie));
	GUARD(&tasks_lock);
	TRY(SNAP(s, parts->cgroup->forks));
	TRY(s->version >= 3 ? SNAP(s, parts->cgroup->stored_bytes) : 0);
	return code_usage(s, &parts->cgroup->exited_usage);
}
