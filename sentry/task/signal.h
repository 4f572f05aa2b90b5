// Sending and taking signals. No function here checks the sender's permission.
#pragma once

#include "sentry/task/actions.h"

#define SIGNALS_UNBLOCKABLE (SIGBIT(SIGKILL) | SIGBIT(SIGSTOP))
#define SIGNALS_STOPPING (SIGBIT(SIGSTOP) | SIGBIT(SIGTSTP) | SIGBIT(SIGTTIN) | SIGBIT(SIGTTOU))
#define SIGNALS_HARMLESS (SIGBIT(SIGCHLD) | SIGBIT(SIGCONT) | SIGBIT(SIGURG) | SIGBIT(SIGWINCH))
#define SIGNALS_DUMPING                                                                          \
	(SIGBIT(SIGQUIT) | SIGBIT(SIGILL) | SIGBIT(SIGTRAP) | SIGBIT(SIGABRT) | SIGBIT(SIGBUS) | \
	 SIGBIT(SIGFPE) | SIGBIT(SIGSEGV) | SIGBIT(SIGXCPU) | SIGBIT(SIGXFSZ) | SIGBIT(SIGSYS))
#define HANDLER_DEFAULT 0
#define HANDLER_IGNORE 1
#define SA_RESTORER 0x04000000
#define STACK_AUTODISARM (1U << 31)

static inline bool signal_is_valid(int signal)
{
	return signal > 0 && signal <= ABI_NSIG;
}

// With si_code SI_KERNEL.
siginfo_t siginfo_from_kernel(int signal);

// Each gives 0, or -EAGAIN if a real-time signal finds the queue full.
long signal_send_task_locked(struct task *target, const siginfo_t *info);
long signal_send_process_locked(struct process *target, const siginfo_t *info);
// The process's signal goes to `preferred`, unless that is NULL or blocks it.
long signal_send_preferring_locked(struct process *target, struct task *preferred,
				   const siginfo_t *info);
// -ESRCH if the process group is empty.
long signal_send_group_locked(struct pid *group, const siginfo_t *info);
// To the calling task, as if from itself: SIGPIPE, SIGXFSZ.
void signal_send_self(struct task *t, int signal);

// Queues memory that the sender owns, to `thread` or, if that is NULL, to the process. It is in
// the queue for as long as queued->node.linked. False if the signal is ignored and was dropped.
bool signal_queue_owned_locked(struct process *process, struct task *thread, struct task *preferred,
			       struct queued_signal *queued);
void signal_unqueue_owned_locked(struct process *process, struct task *thread,
				 struct queued_signal *queued);

sigbits signal_blocked_locked(const struct task *t);
// Its own and its process's.
sigbits signal_pending_locked(const struct task *t);
bool signal_is_ignored_locked(const struct process *process, int signal);
// Takes a pending signal that is in `wanted`. Gives its number, or 0.
int signal_dequeue_locked(struct task *t, sigbits wanted, siginfo_t *out);

// For a fault of the calling task: a signal that it can neither block nor ignore.
void signal_force(struct task *t, const siginfo_t *info);
// Ends the calling task's process by that signal. If that earns a core file, the threads go on only
// as far as signals_handle.
void signal_die_locked(struct task *t, const siginfo_t *info);

void signal_set_blocked_locked(struct task *t, sigbits blocked);
// By the task itself: decides whether it is still interrupted, and finds other takers for the
// process's signals that it will not take.
void signal_recheck_locked(struct task *t);
void task_interrupt_locked(struct task *t);
// As one of a group: a child that it is forking gets the signal too.
long signal_send_member_locked(struct process *target, const siginfo_t *info);
// Tells nobody. `entry` may be NULL.
void signal_queue_add_locked(struct signal_queue *queue, int signal, struct queued_signal *entry);
void signal_queue_discard_locked(struct signal_queue *queue, sigbits signals);
void signal_discard_everywhere_locked(struct process *process, sigbits signals);
// Tells the parent once every thread has stopped.
void process_check_stopped_locked(struct process *process);
// `code` is a CLD_ value. Gives whether the parent ignores its children.
bool process_tell_parent_locked(struct process *process, int code, int status);

// A copy of `actions`, or the defaults if that is NULL.
struct signal_actions *signal_actions_new(struct account *account,
					  const struct signal_actions *actions);
DECLARE_REF(signal_actions)
// As exec does: what is ignored stays so.
void signal_actions_drop_handlers(struct signal_actions *actions);
