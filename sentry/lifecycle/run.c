// A task's main loop: stop if asked, deliver signals, run the guest, serve what stopped it.

#include "fs/vfs/file.h"
#include "sentry/arch/arch.h"
#include "sentry/lifecycle/lifecycle.h"
#include "sentry/mm/userfault.h"
#include "sentry/perf/perf.h"
#include "sentry/ptrace/ptrace.h"
#include "sentry/published/published.h"
#include "sentry/seccomp/seccomp.h"
#include "sentry/signal/deliver.h"
#include "sentry/system/throttle.h"
#include "sentry/time/timers.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uring/uring.h"

static void start_clone(struct task *t)
{
	pid_t tid = pid_number(t->pid, task_pid_ns(t));
	if (guest_thread_attach(t->thread, &t->waiter) < 0)
		t->waiter.killed = true;
	else if (!gaddr_is_null(t->set_child_tid))
		IGNORE(copy_out(t, t->set_child_tid, &tid, sizeof tid));
}

static struct event run_guest(struct task *t)
{
	if (t->sleeps_seen != t->waiter.sleeps) {
		t->sleeps_seen = t->waiter.sleeps;
		process_timers_wake(t->process);
	}
	t->syscall_nr = -1;
	t->may_resume = false;
	published_before_run(t);
	struct event event = t->deferred.pending ? mm_run_deferred(MM_CALLER(t), &t->regs)
			     : task_is_traced(t) ? ptrace_run(t)
						 : guest_thread_run(t->thread, &t->regs);
	published_after_run(t);
	return event;
}

// True if signals need a look even if none is pending.
static bool dispatch(struct task *t, struct event event)
{
	switch (event.kind) {
	case EVENT_SYSCALL:
		return syscall_handle(t, &event);
	case EVENT_FOREIGN_SYSCALL:
		syscall_handle_foreign(t);
		return false;
	case EVENT_FAULT:
		fault_handle(t, &event);
		return false;
	default:
		return true;
	}
}

// The first task to hear of a copy-up, as a rule the writer, calls the others back to follow it.
static void follow_copy_ups(struct task *t)
{
	static _Atomic uint64_t announced;
	uint64_t count = mapped_copy_ups;
	if (announced != count) {
		GUARD(&tasks_lock);
		TASK_FOR_EACH_LOCKED(other, pid_ns_first(t))
			if (other != t && other->thread)
				guest_thread_recall(other->thread);
		announced = count;
	}
	mm_follow_copy_ups(MM_CALLER(t));
}

void task_run(struct task *t)
{
	task_set_current(t);
	waiter_set_current(&t->waiter);
	if (t->thread)
		start_clone(t);
	else if (t->process->first_program) // else it is being restored
		launch_run_program(t);
	for (bool check_signals = false;;) {
		// A deferred change (mm/deferred.h) ends its syscall only in the next run, so that
		// comes first.
		if (!t->deferred.pending) {
			if (unlikely(t->container->throttle.is_on))
				throttle_wait(t);
			if (unlikely(t->perf))
				perf_sample_if_due(t);
			if (check_signals || t->waiter.interrupted || t->process->is_held)
				signals_handle(t); // which also stops the task, if it is asked to
			if (t->waiter.killed)
				break;
			if (unlikely(t->notification) && !t->waiter.call.resumes)
				seccomp_end_call(t);
			if (t->issuers && uring_run_woken(t) && t->waiter.interrupted)
				continue;
			if (unlikely(t->mm->copy_ups_seen != mapped_copy_ups))
				follow_copy_ups(t);
			if (unlikely(t->mm->userfaults_are_behind) &&
			    userfaults_settle(MM_CALLER(t)) < 0)
				continue;
		} else if (unlikely(t->mm->copy_ups_seen != mapped_copy_ups)) {
			guest_thread_recall(t->thread);
		}
		check_signals = unlikely(t->waiter.call.resumes) ? syscall_resume(t)
								 : dispatch(t, run_guest(t));
	}
	published_exit();
	throttle_charge(t);
	task_exit(t);
	task_set_current(NULL);
}
