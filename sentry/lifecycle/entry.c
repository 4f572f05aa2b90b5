// All that happens around a syscall's handler: the tracer, the guest's seccomp filter, the patching
// of a busy site, and SIGIO.

#include "sentry/arch/arch.h"
#include "sentry/lifecycle/lifecycle.h"
#include "sentry/mm/patch.h"
#include "sentry/notify/sigio.h"
#include "sentry/ptrace/ptrace.h"
#include "sentry/published/published.h"
#include "sentry/seccomp/seccomp.h"
#include "sentry/seccomp/user_dispatch.h"
#include "sentry/syscall/dispatch.h"

static bool serve(struct task *t, const struct event *event, bool traced)
{
	uint64_t pc = regs_pc(&t->regs);
	const struct mm *mm = t->mm;
	t->syscall_nr = regs_syscall_nr(&t->regs);
	bool is_hot = !traced && event->patchable && patches_count_trap(t->mm, pc, event->hot);
	t->deferred.allowed = !is_hot && !traced && !syscall_trace_is_enabled();
	struct call_progress *call = &t->waiter.call;
	if (likely(!call->resumes))
		*call = (struct call_progress){ 0 };
	t->may_resume = true;
	long result = syscall_dispatch(t);
	call->resumes = false;
	regs_set_result(&t->regs, result);
	if (unlikely(result == -EFAULT))
		vsyscall_raise_fault(t);
	sigio_flush();
	published_after_syscall(t, result);
	// Not after sigreturn or exec, which left the site behind.
	if (is_hot && t->syscall_nr >= 0 && t->mm == mm && !t->waiter.killed)
		patches_add(MM_CALLER(t), pc);
	return t->signals.restore_mask || is_restart(result);
}

bool syscall_resume(struct task *t)
{
	if (!seccomp_resume(t))
		return true;
	return serve(t, &(struct event){ EVENT_SYSCALL }, task_is_traced(t));
}

bool syscall_handle(struct task *t, const struct event *event)
{
	if (unlikely(t->user_dispatch.is_on) && user_dispatch_takes(t, false))
		return true;
	if (!task_is_traced(t))
		return (likely(!t->seccomp) || seccomp_admits(t, false)) && serve(t, event, false);
	if (ptrace_syscall_enter(t) && (!t->seccomp || seccomp_admits(t, false)))
		serve(t, event, true);
	ptrace_syscall_exit(t);
	return true;
}

void syscall_handle_foreign(struct task *t)
{
	if (t->user_dispatch.is_on && user_dispatch_takes(t, true))
		return;
	if (!t->seccomp || seccomp_admits(t, true))
		regs_set_result(&t->regs, -ENOSYS);
}
