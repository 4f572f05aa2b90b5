// Sending signals. sentry/signal/deliver.c is the other half.
//
// Guest signals are never host signals. Each is an entry in the queue of a thread or a process, and
// sending one has three steps:
//
// 1. prepare_locked does what cannot wait for delivery: SIGCONT resumes a stopped process, and it
//    and the stop signals cancel each other. An ignored signal is dropped here.
// 2. post_locked queues it, and looks for a thread that does not block it.
// 3. If the signal is fatal and earns no core file, the sender kills the whole process at once.
//    Otherwise it interrupts that thread, which dequeues the signal on its way back to the guest.
//
// A thread that blocks the signal or exits before taking it passes it on, in signal_recheck_locked.
//
// The stub answers sigprocmask alone, so the current mask is in the memory shared with it. The
// sender first sets the signal in `maybe_pending` and then reads the mask; the stub first writes
// the mask and then reads `maybe_pending`. So either the sender sees the signal unblocked, or the
// stub sees it pending and calls the Sentry. A stub that lies can only delay its own process's
// signals, and never SIGKILL or SIGSTOP.

#include <poll.h>

#include "platform/shortcuts.h"
#include "sentry/task/life.h"
#include "sentry/task/signal.h"
#include "sentry/task/trace.h"

#define SIGNALS_SYNCHRONOUS                                                                     \
	(SIGBIT(SIGSEGV) | SIGBIT(SIGBUS) | SIGBIT(SIGILL) | SIGBIT(SIGTRAP) | SIGBIT(SIGFPE) | \
	 SIGBIT(SIGSYS))

enum { FIRST_REALTIME = 32 };

siginfo_t siginfo_from_kernel(int signal)
{
	return (siginfo_t){ .si_signo = signal, .si_code = SI_KERNEL };
}

struct signal_actions *signal_actions_new(struct account *account,
					  const struct signal_actions *actions)
{
	struct signal_actions *copy = actions ? mem_dup(account, actions, sizeof *actions)
					      : NEW(account, struct signal_actions);
	if (copy)
		ref_init(&copy->ref);
	return copy;
}

void signal_actions_put(struct signal_actions *actions)
{
	if (ref_put(&actions->ref))
		mem_free(actions);
}

void signal_actions_drop_handlers(struct signal_actions *actions)
{
	for (int signal = 1; signal <= ABI_NSIG; signal++)
		actions->of[signal] =
			(struct signal_action){ actions->of[signal].handler == HANDLER_IGNORE
							? HANDLER_IGNORE
							: HANDLER_DEFAULT };
}

sigbits signal_blocked_locked(const struct task *t)
{
	return (t->thread ? guest_thread_answers(t->thread)->blocked : t->signals.blocked) &
	       ~SIGNALS_UNBLOCKABLE;
}

void signal_set_blocked_locked(struct task *t, sigbits blocked)
{
	t->signals.blocked = blocked & ~SIGNALS_UNBLOCKABLE;
	if (t->thread)
		guest_thread_answers(t->thread)->blocked = t->signals.blocked;
	signal_recheck_locked(t);
}

sigbits signal_pending_locked(const struct task *t)
{
	return t->signals.queue.pending | t->process->signals.queue.pending;
}

bool signal_is_ignored_locked(const struct process *process, int signal)
{
	uint64_t handler = signal_actions_locked(process)->of[signal].handler;
	return handler == HANDLER_IGNORE ||
	       (handler == HANDLER_DEFAULT && (SIGBIT(signal) & SIGNALS_HARMLESS));
}

void task_interrupt_locked(struct task *t)
{
	t->waiter.interrupted = true;
	if (t->thread)
		guest_thread_interrupt(t->thread);
	waiter_wake(&t->waiter);
}

// Gives those of `signals` that the thread would take now.
static sigbits offer_locked(struct task *t, sigbits signals)
{
	if (t->exited || t->waiter.killed)
		return 0;
	if (t->thread)
		guest_thread_answers(t->thread)->maybe_pending |= signals;
	return signals & (~signal_blocked_locked(t) | t->signals.awaited);
}

void signal_recheck_locked(struct task *t)
{
	struct process *process = t->process;
	sigbits pending = signal_pending_locked(t);
	if (t->thread)
		guest_thread_answers(t->thread)->maybe_pending = pending;
	sigbits taken = offer_locked(t, pending), left = process->signals.queue.pending & ~taken;
	t->waiter.interrupted = taken || t->trace.trap_wanted || t->waiter.freezing ||
				process->signals.dump ||
				(process->signals.stop_signal && !t->trace.group_stop_seen);
	if (t->waiter.killed || t->waiter.freezing) // both are also set without the lock
		t->waiter.interrupted = true;
	LIST_FOR_EACH(other, &process->threads, struct task, thread_node) {
		if (!left)
			break;
		sigbits wanted = other == t ? 0 : offer_locked(other, left);
		if (wanted)
			task_interrupt_locked(other);
		left &= ~wanted;
	}
}

void signal_queue_add_locked(struct signal_queue *queue, int signal, struct queued_signal *entry)
{
	queue->pending |= SIGBIT(signal);
	if (entry) {
		list_append(&queue->entries, &entry->node);
		queue->count++;
		queue->count_of[signal]++;
	}
}

static void queue_remove(struct signal_queue *queue, struct queued_signal *entry)
{
	int signal = entry->info.si_signo;
	list_remove(&queue->entries, &entry->node);
	queue->count--;
	if (--queue->count_of[signal] == 0)
		queue->pending &= ~SIGBIT(signal);
	if (!entry->on_dequeue)
		mem_free(entry);
}

void signal_queue_discard_locked(struct signal_queue *queue, sigbits signals)
{
	if (!(queue->pending & signals))
		return;
	LIST_FOR_EACH(entry, &queue->entries, struct queued_signal, node)
		if (SIGBIT(entry->info.si_signo) & signals)
			queue_remove(queue, entry);
	queue->pending &= ~signals;
}

void signal_discard_everywhere_locked(struct process *process, sigbits signals)
{
	signal_queue_discard_locked(&process->signals.queue, signals);
	LIST_FOR_EACH(thread, &process->threads, struct task, thread_node)
		signal_queue_discard_locked(&thread->signals.queue, signals);
}

static int queue_take(struct signal_queue *queue, sigbits wanted, siginfo_t *out)
{
	wanted &= queue->pending;
	if (!wanted)
		return 0;
	int signal = 1 + __builtin_ctzl(wanted & SIGNALS_SYNCHRONOUS ?: wanted);
	LIST_FOR_EACH(entry, &queue->entries, struct queued_signal, node) {
		if (entry->info.si_signo != signal)
			continue;
		__auto_type on_dequeue = entry->on_dequeue;
		*out = entry->info;
		queue_remove(queue, entry);
		if (on_dequeue)
			on_dequeue(entry, out);
		return signal;
	}
	// There was no room for its details.
	queue->pending &= ~SIGBIT(signal);
	*out = (siginfo_t){ .si_signo = signal, .si_code = SI_USER };
	return signal;
}

int signal_dequeue_locked(struct task *t, sigbits wanted, siginfo_t *out)
{
	return queue_take(&t->signals.queue, wanted, out)
		       ?: queue_take(&t->process->signals.queue, wanted, out);
}

static void continue_locked(struct process *process)
{
	struct process_signals *signals = &process->signals;
	signal_discard_everywhere_locked(process, SIGNALS_STOPPING);
	ptrace_job_changed_locked(process, true);
	if (!signals->stop_signal)
		return;
	signals->stop_signal = signals->unreported_stop = 0;
	signals->stopped = 0;
	signals->stop_is_complete = false;
	signals->unreported_continue = true;
	LIST_FOR_EACH(thread, &process->threads, struct task, thread_node) {
		thread->signals.stopped = false;
		waiter_wake(&thread->waiter);
	}
	process_tell_parent_locked(process, CLD_CONTINUED, SIGCONT);
}

// A namespace's init takes only signals that it handles, except SIGKILL and SIGSTOP from outside.
static bool init_is_immune(const struct process *process, int signal)
{
	const struct task *sender = task_current();
	if (process->pid->ns->init != process ||
	    signal_actions_locked(process)->of[signal].handler != HANDLER_DEFAULT)
		return false;
	return !(SIGBIT(signal) & SIGNALS_UNBLOCKABLE) ||
	       (sender && pid_number(sender->pid, process->pid->ns));
}

// Does what a signal does at once. False if nothing more is to come of it.
static bool prepare_locked(struct process *process, struct task *thread, int signal)
{
	if ((process->exiting && !(signal == SIGKILL && process->signals.dump)) ||
	    !process->thread_count || (thread && thread->exited))
		return false;
	if (SIGBIT(signal) & SIGNALS_STOPPING)
		signal_discard_everywhere_locked(process, SIGBIT(SIGCONT));
	if (signal == SIGCONT)
		continue_locked(process);
	// A blocked signal is kept, since its action may change before it is unblocked.
	if (signal_blocked_locked(thread ?: process->leader) & SIGBIT(signal))
		return true;
	if ((thread ?: process->leader)->trace.tracer && signal != SIGKILL)
		return true;
	return !signal_is_ignored_locked(process, signal) && !init_is_immune(process, signal);
}

static struct task *find_taker_locked(struct process *process, struct task *thread,
				      struct task *preferred, int signal)
{
	if (thread)
		return offer_locked(thread, SIGBIT(signal)) ? thread : NULL;
	if (preferred && offer_locked(preferred, SIGBIT(signal)))
		return preferred;
	LIST_FOR_EACH(candidate, &process->threads, struct task, thread_node)
		if (offer_locked(candidate, SIGBIT(signal)))
			return candidate;
	return NULL;
}

static bool earns_core_locked(const struct task *t, int signal)
{
	return SIGBIT(signal) & SIGNALS_DUMPING && task_limit(t, RLIMIT_CORE) >= ABI_PAGE &&
	       t->mm && t->mm->dumpable;
}

void signal_die_locked(struct task *t, const siginfo_t *info)
{
	struct process *process = t->process;
	bool dumps = earns_core_locked(t, info->si_signo) && !process->exiting &&
		     !t->waiter.killed && !process->group_exec_task;
	struct core_dump *dump = dumps ? NEW(t->account, struct core_dump) : NULL;
	if (!dump) {
		process_kill_locked(process, info->si_signo);
		return;
	}
	*dump = (struct core_dump){ t, *info };
	process->signals.dump = dump;
	process->exiting = true;
	process->wait_status = info->si_signo;
	LIST_FOR_EACH(thread, &process->threads, struct task, thread_node)
		task_interrupt_locked(thread);
}

static bool is_fatal_locked(const struct task *taker, int signal)
{
	const struct process *process = taker->process;
	if (signal == SIGKILL)
		return true;
	return !(SIGBIT(signal) & (SIGNALS_HARMLESS | SIGNALS_STOPPING | taker->signals.awaited)) &&
	       signal_actions_locked(process)->of[signal].handler == HANDLER_DEFAULT &&
	       !taker->trace.tracer && !process->signals.stop_signal &&
	       !init_is_immune(process, signal) && !earns_core_locked(taker, signal);
}

static struct signal_queue *queue_of(struct process *process, struct task *thread)
{
	return thread ? &thread->signals.queue : &process->signals.queue;
}

// `entry` is NULL if there was no room for the details.
static void post_locked(struct process *process, struct task *thread, struct task *preferred,
			int signal, struct queued_signal *entry)
{
	signal_queue_add_locked(queue_of(process, thread), signal, entry);
	waitq_wake(&process->signal_queued, POLLIN);
	struct task *taker = find_taker_locked(process, thread, preferred, signal);
	if (signal == SIGKILL || (taker && is_fatal_locked(taker, signal)))
		process_kill_locked(process, signal);
	else if (taker)
		task_interrupt_locked(taker);
}

static long send_locked(struct process *process, struct task *thread, struct task *preferred,
			const siginfo_t *info)
{
	int signal = info->si_signo;
	CHECK(signal_is_valid(signal));
	const struct signal_queue *queue = queue_of(process, thread);
	bool realtime = signal >= FIRST_REALTIME;
	if (!prepare_locked(process, thread, signal) ||
	    (!realtime && (queue->pending & SIGBIT(signal))))
		return 0;
	bool has_room = (!realtime && info->si_code >= 0) ||
			queue->count < process->limits[RLIMIT_SIGPENDING].rlim_cur;
	struct queued_signal *entry =
		has_room ? NEW(process->leader->account, struct queued_signal) : NULL;
	if (entry)
		entry->info = *info;
	else if (realtime && info->si_code != SI_USER)
		return -EAGAIN;
	post_locked(process, thread, preferred, signal, entry);
	return 0;
}

long signal_send_task_locked(struct task *target, const siginfo_t *info)
{
	return send_locked(target->process, target, NULL, info);
}

long signal_send_process_locked(struct process *target, const siginfo_t *info)
{
	return send_locked(target, NULL, NULL, info);
}

long signal_send_preferring_locked(struct process *target, struct task *preferred,
				   const siginfo_t *info)
{
	return send_locked(target, NULL, preferred, info);
}

long signal_send_member_locked(struct process *target, const siginfo_t *info)
{
	LIST_FOR_EACH(thread, &target->threads, struct task, thread_node)
		thread->signals.sent_to_group |= SIGBIT(info->si_signo);
	return send_locked(target, NULL, NULL, info);
}

long signal_send_group_locked(struct pid *group, const siginfo_t *info)
{
	LIST_FOR_EACH(member, &group->group, struct process, group_node)
		signal_send_member_locked(member, info);
	return list_is_empty(&group->group) ? -ESRCH : 0;
}

void signal_send_self(struct task *t, int signal)
{
	siginfo_t info = { .si_signo = signal, .si_code = SI_USER };
	info.si_pid = pid_number(t->process->pid, task_pid_ns(t));
	info.si_uid = cred_show_uid(t->cred, t->cred->uid);
	GUARD(&tasks_lock);
	signal_send_task_locked(t, &info);
}

void signal_force(struct task *t, const siginfo_t *info)
{
	int signal = info->si_signo;
	GUARD(&tasks_lock);
	uint64_t *handler = &signal_actions_recall_locked(t->process)->of[signal].handler;
	if (*handler == HANDLER_IGNORE || (signal_blocked_locked(t) & SIGBIT(signal))) {
		*handler = HANDLER_DEFAULT;
		signal_set_blocked_locked(t, signal_blocked_locked(t) & ~SIGBIT(signal));
	}
	if (*handler == HANDLER_DEFAULT && !t->trace.tracer)
		signal_die_locked(t, info);
	else
		signal_send_task_locked(t, info);
}

bool signal_queue_owned_locked(struct process *process, struct task *thread, struct task *preferred,
			       struct queued_signal *queued)
{
	if (!prepare_locked(process, thread, queued->info.si_signo))
		return false;
	post_locked(process, thread, preferred, queued->info.si_signo, queued);
	return true;
}

void signal_unqueue_owned_locked(struct process *process, struct task *thread,
				 struct queued_signal *queued)
{
	if (queued->node.linked)
		queue_remove(queue_of(process, thread), queued);
}

bool process_tell_parent_locked(struct process *process, int code, int status)
{
	struct process *parent = process->parent;
	if (!parent)
		return true;
	bool ended = code == CLD_EXITED || code == CLD_KILLED || code == CLD_DUMPED;
	const struct signal_action *action = &signal_actions_locked(parent)->of[SIGCHLD];
	int signal = ended && !process->parent_has_execed ? process->exit_signal : SIGCHLD;
	siginfo_t info = { .si_signo = signal, .si_code = code };
	info.si_pid = pid_number(process->pid, parent->pid->ns);
	info.si_uid = cred_show_uid(parent->leader->cred, process->leader->cred->uid);
	info.si_status = status;
	info.si_utime = process->exited_usage.user_ns / (SECOND / ABI_CLOCK_TICKS);
	info.si_stime = process->exited_usage.system_ns / (SECOND / ABI_CLOCK_TICKS);
	bool is_sigchld = info.si_signo == SIGCHLD,
	     ignored = is_sigchld && action->handler == HANDLER_IGNORE;
	if (signal_is_valid(info.si_signo) && !ignored &&
	    (ended || !(action->flags & SA_NOCLDSTOP)))
		signal_send_process_locked(parent, &info);
	process_note_change_locked(process);
	waitq_wake(&parent->child_changed, WAIT_ANY_EVENT);
	return ignored || (is_sigchld && (action->flags & SA_NOCLDWAIT));
}

void process_check_stopped_locked(struct process *process)
{
	struct process_signals *signals = &process->signals;
	if (!signals->stop_signal || signals->stop_is_complete ||
	    signals->stopped != process->thread_count || process->exiting)
		return;
	signals->stop_is_complete = true;
	signals->unreported_stop = signals->stop_signal;
	process_tell_parent_locked(process, CLD_STOPPED, signals->stop_signal);
	if (process->observer)
		process->observer->stopped_locked(process->observer, signals->stop_signal);
}
