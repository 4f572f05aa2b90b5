// What a task does about its own signals, and what the task's life means to them.
#pragma once

#include "platform/platform.h"
#include "sentry/signal/signal.h"

#define SIGNALS_STOPPING (SIGBIT(SIGSTOP) | SIGBIT(SIGTSTP) | SIGBIT(SIGTTIN) | SIGBIT(SIGTTOU))
#define SIGNALS_HARMLESS (SIGBIT(SIGCHLD) | SIGBIT(SIGCONT) | SIGBIT(SIGURG) | SIGBIT(SIGWINCH))
#define HANDLER_DEFAULT 0
#define HANDLER_IGNORE 1
#define SA_RESTORER 0x04000000
#define STACK_AUTODISARM (1U << 31)

static inline bool signal_is_valid(int signal)
{
	return signal > 0 && signal <= ABI_NSIG;
}

// Before going back to the guest: stops, dies or enters handlers, and settles an interrupted
// syscall.
void signals_handle(struct task *t);
void fault_handle(struct task *t, const struct event *fault);
// For a fault of the calling task: a signal that it can neither block nor ignore.
void signal_force(struct task *t, const siginfo_t *info);
// Pushes a frame and points the registers at the handler. `mask` is what sigreturn restores.
MUST_USE long signal_enter_handler(struct task *t, const struct signal_action *action,
				   const siginfo_t *info, sigbits mask);

void signal_set_blocked_locked(struct task *t, sigbits blocked);
// By the task itself: decides whether it is still interrupted, and finds other takers for the
// process's signals that it will not take.
void signal_recheck_locked(struct task *t);
void task_interrupt_locked(struct task *t);
// As one of a group: a child that it is forking gets the signal too.
long signal_send_member_locked(struct process *target, const siginfo_t *info);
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
