// A task's main loop: run the guest, serve what stopped it, take signals.

#include "base/polling.h"
#include "sentry/arch/arch.h"
#include "sentry/file/fdtable.h"
#include "sentry/file/sigio.h"
#include "sentry/mm/copy.h"
#include "sentry/mm/map.h"
#include "sentry/mm/patch.h"
#include "sentry/ptrace/ptrace.h"
#include "sentry/seccomp/seccomp.h"
#include "sentry/signal/deliver.h"
#include "sentry/syscall/dispatch.h"
#include "sentry/task/life.h"

static _Thread_local struct task *current;

struct task *task_current(void)
{
	return current;
}

// Gives whether signals need a look even if none is pending.
static bool serve_syscall(struct task *t, bool patchable, bool traced)
{
	uint64_t pc = regs_pc(&t->regs);
	const struct mm *mm = t->mm;
	t->syscall_nr = regs_syscall_nr(&t->regs);
	bool is_hot = patchable && patches_count_trap(t->mm, pc);
	t->promise.possible = !is_hot && !traced && !syscall_trace_is_enabled();
	loan_review(t);
	long result = syscall_dispatch(t);
	regs_set_result(&t->regs, result);
	sigio_flush();
	fdtable_lend_positions(t);
	// Not after sigreturn or exec, which left the site behind.
	if (is_hot && t->syscall_nr >= 0 && t->mm == mm && !t->waiter.killed)
		patches_add(t, pc);
	return t->signals.restore_mask || is_restart(result);
}

static void serve_fault(struct task *t, const struct event *fault)
{
	bool unmapped = fault->signal == SIGSEGV && fault->code == SEGV_MAPERR;
	if (unmapped && mm_grow_stack(t, fault->address))
		return;
	siginfo_t info = { .si_signo = signal_is_valid(fault->signal) ? fault->signal : SIGSEGV,
			   .si_code = fault->code };
	if (fault->signal == SIGSEGV && mm_is_reserved(t->mm, fault->address))
		info.si_code = SEGV_MAPERR;
	info.si_addr = (void *)fault->address;
	t->signals.fault_trap = fault->trap;
	t->signals.fault_error = fault->error;
	t->signals.fault_address =
		fault->signal == SIGSEGV || fault->signal == SIGBUS ? fault->address : 0;
	signal_force(t, &info);
}

static bool serve_traced_syscall(struct task *t)
{
	if (ptrace_syscall_enter(t) && (!t->seccomp || seccomp_admits(t, false)))
		serve_syscall(t, false, true);
	ptrace_syscall_exit(t);
	return true;
}

static bool serve_event(struct task *t, const struct event *event)
{
	switch (event->kind) {
	case EVENT_SYSCALL:
		if (task_is_traced(t))
			return serve_traced_syscall(t);
		if (unlikely(t->seccomp) && !seccomp_admits(t, false))
			return false;
		return serve_syscall(t, event->patchable, false);
	case EVENT_FOREIGN_SYSCALL:
		if (!t->seccomp || seccomp_admits(t, true))
			regs_set_result(&t->regs, -ENOSYS);
		return false;
	case EVENT_FAULT:
		serve_fault(t, event);
		return false;
	default:
		return true;
	}
}

static void start_clone(struct task *t)
{
	pid_t tid = pid_number(t->pid, task_pid_ns(t));
	if (guest_thread_attach(t->thread, &t->waiter) < 0)
		t->waiter.killed = true;
	else if (!gaddr_is_null(t->set_child_tid))
		IGNORE(copy_out(t, t->set_child_tid, &tid, sizeof tid));
}

// A thread must not wait in its stub while others count on it to poll.
static void serve_polled_source(struct task *t)
{
	bool polls = polling_serve_if_due();
	if (t->thread && guest_thread_answers(t->thread)->reports_waits != polls)
		guest_thread_answers(t->thread)->reports_waits = polls;
}

static struct event run_guest(struct task *t)
{
	if (t->promise.made)
		return promise_keep(t);
	return task_is_traced(t) ? ptrace_run(t) : guest_thread_run(t->thread, &t->regs);
}

void task_run(struct task *t)
{
	current = t;
	waiter_set_current(&t->waiter);
	if (t->thread)
		start_clone(t);
	else
		launch_run_program(t);
	while (!t->waiter.killed || t->promise.made) {
		t->syscall_nr = -1;
		struct event event = run_guest(t);
		mm_follow_break(t->mm);
		if (event.kind != EVENT_SYSCALL || task_is_traced(t))
			loan_end(t); // the task may be about to stop
		// After a promise the result is not yet sure, and the stub comes back for signals.
		if ((serve_event(t, &event) || t->waiter.interrupted) && !t->promise.made)
			signals_handle(t);
		serve_polled_source(t);
	}
	polling_resign();
	task_exit(t);
	current = NULL;
}
