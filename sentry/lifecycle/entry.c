// All that happens around a syscall's handler: the tracer, the guest's seccomp filter, the patching
// of a busy site, and SIGIO.

#include "sentry/lifecycle/lifecycle.h"
#include "sentry/mm/patch.h"
#include "sentry/notify/sigio.h"
#include "sentry/ptrace/ptrace.h"
#include "sentry/seccomp/seccomp.h"
#include "sentry/shortcuts/shortcuts.h"
#include "sentry/syscall/dispatch.h"

static bool serve(struct task *t, bool patchable, bool traced)
{
	uint64_t pc = regs_pc(&t->regs);
	const struct mm *mm = t->mm;
	t->syscall_nr = regs_syscall_nr(&t->regs);
	bool is_hot = patchable && patches_count_trap(t->mm, pc);
	t->deferred.allowed = !is_hot && !traced && !syscall_trace_is_enabled();
	shortcuts_before_syscall(t);
	long result = syscall_dispatch(t);
	regs_set_result(&t->regs, result);
	sigio_flush();
	shortcuts_after_syscall(t);
	// Not after sigreturn or exec, which left the site behind.
	if (is_hot && t->syscall_nr >= 0 && t->mm == mm && !t->waiter.killed)
		patches_add(MM_CALLER(t), pc);
	return t->signals.restore_mask || is_restart(result);
}

bool syscall_handle(struct task *t, bool patchable)
{
	if (!task_is_traced(t))
		return (likely(!t->seccomp) || seccomp_admits(t, false)) &&
		       serve(t, patchable, false);
	if (ptrace_syscall_enter(t) && (!t->seccomp || seccomp_admits(t, false)))
		serve(t, false, true);
	ptrace_syscall_exit(t);
	return true;
}

void syscall_handle_foreign(struct task *t)
{
	if (!t->seccomp || seccomp_admits(t, true))
		regs_set_result(&t->regs, -ENOSYS);
}
