#include "sentry/seccomp/user_dispatch.h"

#include <linux/prctl.h>

#include "sentry/seccomp/seccomp.h"
#include "sentry/task/signal.h"
#include "sentry/uaccess/copy.h"

enum { DISPATCH_INCLUSIVE_ON = 2, CODE_USER_DISPATCH = 2 };

long user_dispatch_set(struct task *t, const uint64_t *args)
{
	uint64_t mode = args[0], start = args[1], len = args[2];
	if (mode > DISPATCH_INCLUSIVE_ON ||
	    (mode == PR_SYS_DISPATCH_OFF
		     ? start || len || args[3]
		     : (start || mode == DISPATCH_INCLUSIVE_ON) && start + len <= start))
		return -EINVAL;
	if (args[3] >= ABI_USER_TOP)
		return -EFAULT;
	if (mode == DISPATCH_INCLUSIVE_ON) {
		start += len;
		len = -len;
	}
	GUARD(&tasks_lock);
	t->user_dispatch = (struct user_dispatch){ mode, start, len, gaddr_of(args[3]) };
	task_publish_locked(t);
	return 0;
}

static void die(struct task *t, int signal)
{
	GUARD(&tasks_lock);
	signal_die_locked(t, &(siginfo_t){ .si_signo = signal, .si_code = SI_KERNEL });
}

bool user_dispatch_takes(struct task *t, bool foreign)
{
	const struct user_dispatch *dispatch = &t->user_dispatch;
	uint8_t selected = SYSCALL_DISPATCH_FILTER_BLOCK;
	if (regs_pc(&t->regs) - dispatch->start < dispatch->len)
		return false;
	if (!gaddr_is_null(dispatch->selector) &&
	    copy_in(t, &selected, dispatch->selector, sizeof selected) < 0)
		die(t, SIGSEGV);
	else if (selected == SYSCALL_DISPATCH_FILTER_BLOCK)
		syscall_raise_sigsys(t, foreign, CODE_USER_DISPATCH, 0);
	else if (selected != SYSCALL_DISPATCH_FILTER_ALLOW)
		die(t, SIGSYS);
	return selected != SYSCALL_DISPATCH_FILTER_ALLOW;
}
