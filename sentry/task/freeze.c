#include "sentry/task/freeze.h"

#include "base/timer.h"
#include "platform/layout.h"
#include "platform/platform.h"
#include "sentry/task/signal.h"

#define PATIENCE (10 * SECOND)

// Under tasks_lock.
static enum { THAWED, FREEZING, FROZEN } phase;
static size_t holds;

static struct waitq thawed = WAITQ_INIT, progress = WAITQ_INIT;

static void sleep_locked(int64_t deadline)
{
	mutex_unlock(&tasks_lock);
	wait_uninterruptible(deadline);
	mutex_lock(&tasks_lock);
}

void await_thaw_locked(void)
{
	if (likely(phase == THAWED))
		return;
	WAITING_ON(&thawed, WAIT_ANY_EVENT);
	while (phase != THAWED)
		sleep_locked(NEVER);
}

void freeze_hold(bool holding)
{
	GUARD(&tasks_lock);
	if (holding)
		await_thaw_locked();
	holds += holding ? 1 : -1;
}

void task_ask_to_freeze_locked(struct task *t)
{
	t->waiter.freezing = true;
	task_interrupt_locked(t);
}

void task_nudge(struct task *t)
{
	t->waiter.freezing = true;
	t->waiter.interrupted = true;
	guest_thread_interrupt(t->thread);
	waiter_wake(&t->waiter);
}

static bool was_cut_short(const struct task *t)
{
	long result = regs_result(&t->regs);
	return t->syscall_nr >= 0 && !t->signals.stopped &&
	       (t->waiter.call.done || result == -EINTR || result == -ERESTARTSYS ||
		result == -ERESTARTNOHAND);
}

// A handler that has interrupted the vDSO returns there.
static bool is_in_vdso(const struct task *t)
{
	uint64_t sp = regs_sp(&t->regs);
	const struct alternate_stack *stack = &t->signals.stack;
	return regs_pc(&t->regs) >= GUEST_TOP ||
	       (t->signals.vdso_left_at &&
		(sp < t->signals.vdso_left_at || sp - stack->base < stack->size));
}

static long read_fpu_locked(struct task *t, struct fpu *fpu)
{
	mutex_unlock(&tasks_lock);
	long result =
		guest_thread_get_fpu(t->thread, fpu); // which also flushes writes to its memory
	mutex_lock(&tasks_lock);
	return result;
}

static void work_locked(struct task *t, struct frozen *frozen)
{
	mutex_unlock(&tasks_lock);
	long result = frozen->work(t, frozen->argument);
	mutex_lock(&tasks_lock);
	frozen->result = result;
	frozen->work = NULL;
	waitq_wake(&progress, WAIT_ANY_EVENT);
}

void task_freeze_locked(struct task *t)
{
	t->waiter.freezing = false;
	// A tracer has seen the call end, so it must see it start again.
	t->waiter.call.resumes |= t->may_resume && !t->trace.tracer && was_cut_short(t);
	struct frozen frozen = { 0 };
	if (phase == THAWED || (t->thread && (t->vfork_parent || is_in_vdso(t) ||
					      read_fpu_locked(t, &frozen.fpu) < 0)))
		return;
	WAITING_ON(&thawed, WAIT_ANY_EVENT);
	t->frozen = &frozen;
	waitq_wake(&progress, WAIT_ANY_EVENT);
	// One that is killed may still leave, until all are frozen.
	while (phase == FROZEN || (phase == FREEZING && !t->waiter.killed)) {
		if (frozen.work)
			work_locked(t, &frozen);
		else
			sleep_locked(NEVER);
	}
	t->frozen = NULL;
}

long task_call_frozen(struct task *t, long (*work)(struct task *t, void *argument), void *argument)
{
	WAITING_ON(&progress, WAIT_ANY_EVENT);
	GUARD(&tasks_lock);
	while (!t->frozen)
		sleep_locked(NEVER);
	t->frozen->work = work;
	t->frozen->argument = argument;
	waiter_wake(&t->waiter);
	while (t->frozen->work)
		sleep_locked(NEVER);
	return t->frozen->result;
}

static bool is_still_locked(const struct task *t)
{
	if (t->exited)
		return t->process->thread_count || t->process->zombie;
	return task_has_never_run(t) || (t->frozen && !t->waiter.killed);
}

// Gives one that has yet to freeze, or NULL.
static struct task *ask_all_locked(struct pid_ns *ns)
{
	struct task *moving = NULL;
	TASK_FOR_EACH_LOCKED(t, ns) {
		if (is_still_locked(t))
			continue;
		moving = moving && t->vfork_parent != moving ? moving : t;
		if (!t->exited && !t->waiter.freezing)
			task_ask_to_freeze_locked(t);
	}
	return moving;
}

static long stop_tasks(struct pid_ns *ns, struct task **stubborn)
{
	GUARD(&tasks_lock);
	if (phase != THAWED)
		return -EBUSY;
	phase = FREEZING;
	int64_t deadline = deadline_after(PATIENCE), pause = 50 * MICROSECOND;
	for (struct task *moving; (moving = ask_all_locked(ns)) || holds;
	     pause = MIN(2 * pause, 5 * MILLISECOND)) {
		if (clock_now() > deadline) {
			*stubborn = moving ? task_get(moving) : NULL;
			return -ETIMEDOUT;
		}
		sleep_locked(deadline_after(pause));
	}
	return 0;
}

// A last timer may have killed a task, which then has to go first.
long tasks_freeze(struct pid_ns *ns, struct task **stubborn)
{
	for (;; tasks_thaw()) {
		TRY(stop_tasks(ns, stubborn));
		timers_pause(true);
		GUARD(&tasks_lock);
		if (!ask_all_locked(ns)) {
			phase = FROZEN;
			return 0;
		}
	}
}

void tasks_thaw(void)
{
	timers_pause(false);
	GUARD(&tasks_lock);
	phase = THAWED;
	waitq_wake(&thawed, WAIT_ANY_EVENT);
}
