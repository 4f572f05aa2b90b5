// Stopping every task, unnoticed, so that the sandbox can be saved.
//
// Theory of operation
//
// A task is interrupted as for a signal, and freezes where it would take one. Its syscall has
// returned by then, so all its state is in its registers and its struct. The result of that call is
// left as the interruption made it, and waiter.call.resumes says to serve it again afterwards. If a
// handler comes first the result stands, as it would have without the freeze.
//
// The task's seccomp filter is not asked again. So a call resumes only if that has admitted it, or
// its notification is still pending, and no tracer has had the registers since.
//
// A task runs on for now if it is in the host's vDSO, which lies elsewhere in a copy, or if its
// parent is waiting for it in vfork.
//
// Only a task's own thread may use its stub, so a frozen task does work for whoever froze it. A
// task that is being restored is born frozen.
#pragma once

#include "sentry/task/task.h"

// On the task's stack. Under tasks_lock.
struct frozen {
	struct fpu fpu;
	long (*work)(struct task *t, void *argument);
	void *argument;
	long result;
};

// Also pauses the timers. Gives -EBUSY if they are frozen already, or -ETIMEDOUT and a reference to
// a task that would not freeze, if it was not a hold. Thaw after any failure but the first.
MUST_USE long tasks_freeze(struct pid_ns *ns, struct task **stubborn);
void tasks_thaw(void);

// Before a task that is being restored is started.
void task_ask_to_freeze_locked(struct task *t);
// Brings a task to the top of its loop just as unnoticed, and leaves it free to go on. Under any
// lock, for a caller who knows that the task keeps its stub meanwhile.
void task_nudge(struct task *t);
// By the task itself, if waiter.freezing is set.
void task_freeze_locked(struct task *t);
// Runs `work` on the thread of a task that is frozen, or is born so. Hold no lock.
MUST_USE long task_call_frozen(struct task *t, long (*work)(struct task *t, void *argument),
			       void *argument);
// For a thread that serves no frozen task, and must not change anything meanwhile.
void await_thaw_locked(void);
// Around such a thread's work on the guest's files.
void freeze_hold(bool holding);

// It is the idle pid 1, or was launched and has not begun.
static inline bool task_has_never_run(const struct task *t)
{
	return t->is_idle || t->process->first_program;
}
