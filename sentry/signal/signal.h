// Sending and taking signals. No function here checks the sender's permission.
#pragma once

#include "sentry/task/task.h"

#define SIGNALS_UNBLOCKABLE (SIGBIT(SIGKILL) | SIGBIT(SIGSTOP))

// With si_code SI_KERNEL.
siginfo_t siginfo_from_kernel(int signal);

// Each gives 0, or -EAGAIN if a real-time signal finds the queue full.
long signal_send_task_locked(struct task *target, const siginfo_t *info);
long signal_send_process_locked(struct process *target, const siginfo_t *info);
// -ESRCH if the process group is empty.
long signal_send_group_locked(struct pid *group, const siginfo_t *info);
// To the calling task, as if from itself: SIGPIPE, SIGXFSZ.
void signal_send_self(struct task *t, int signal);

// Queues memory that the sender owns, to `thread` or, if that is NULL, to the process. It is in
// the queue for as long as queued->node.linked. False if the signal is ignored and was dropped.
bool signal_queue_owned_locked(struct process *process, struct task *thread,
			       struct queued_signal *queued);
void signal_unqueue_owned_locked(struct process *process, struct task *thread,
				 struct queued_signal *queued);

sigbits signal_blocked_locked(const struct task *t);
// Its own and its process's.
sigbits signal_pending_locked(const struct task *t);
bool signal_is_ignored_locked(const struct process *process, int signal);
// Takes a pending signal that is in `wanted`. Gives its number, or 0.
int signal_dequeue_locked(struct task *t, sigbits wanted, siginfo_t *out);

// For ppoll and its kind: blocks the guest's set at `mask`, if that is not NULL, for this syscall.
// The old mask comes back by itself, after any handler that interrupted the call has been set up.
MUST_USE long signal_mask_for_call(struct task *t, gaddr mask, size_t size);
