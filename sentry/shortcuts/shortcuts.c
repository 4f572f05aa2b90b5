#include "sentry/shortcuts/shortcuts.h"

#include "net/link/busy_poll.h"
#include "platform/shortcuts.h"
#include "sentry/fd/fdtable.h"
#include "sentry/mm/map.h"
#include "sentry/shortcuts/delegation.h"
#include "sentry/shortcuts/expiry.h"
#include "sentry/shortcuts/known_paths.h"
#include "sentry/task/task.h"

void shortcuts_before_run(struct task *t)
{
	guest_thread_set_polling(t->thread, busy_poll_serve_if_due());
	expiry_check(t);
}

void shortcuts_after_run(struct task *t, bool is_plain_syscall)
{
	mm_follow_break(t->mm);
	if (!is_plain_syscall)
		delegation_end(t); // the task may be about to stop, which must not hold up a close
}

void shortcuts_before_syscall(struct task *t)
{
	delegation_review(t);
}

void shortcuts_after_syscall(struct task *t)
{
	fdtable_delegate_positions(t->fds, t->thread);
}

void shortcuts_recall(struct task *t)
{
	delegation_end(t);
	fdtable_recall_positions(t->fds);
	known_paths_forget(t);
}

void shortcuts_exit(void)
{
	busy_poll_stop();
}
