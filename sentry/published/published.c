#include "sentry/published/published.h"

#include <sys/syscall.h>

#include "base/host_epoch.h"
#include "net/link/busy_poll.h"
#include "platform/shortcuts.h"
#include "sentry/fd/fdtable.h"
#include "sentry/mm/map.h"
#include "sentry/published/descriptors.h"
#include "sentry/published/view.h"
#include "sentry/task/actions.h"
#include "sentry/task/fds.h"

static bool is_turned_off;

void published_turn_off(void)
{
	is_turned_off = true;
}

bool published_is_turned_off(void)
{
	return is_turned_off;
}

static void recall_actions(struct task *t)
{
	if (!t->process->signals.actions->delegate)
		return;
	GUARD(&tasks_lock);
	signal_actions_recall_locked(t->process);
}

void published_before_run(struct task *t)
{
	if ((t->published.was_on = published_is_on(t)))
		signal_actions_delegate(t);
	else
		recall_actions(t);
	descriptors_before_run(t);
	view_before_run(t);
	if (unlikely(quiesce_is_due))
		published_quiesce_all();
	guest_thread_set_polling(t->thread, busy_poll_serve_if_due());
}

// The stub may lie, but these counters describe only its own process.
static void count_reads(struct task *t, const struct answers *answers)
{
	struct published_state *seen = &t->published;
	uint64_t reads = READ_ONCE(answers->reads), bytes = READ_ONCE(answers->read_bytes);
	if (reads == seen->reads)
		return;
	t->io.reads += reads - seen->reads;
	t->io.read_bytes += bytes - seen->read_bytes;
	seen->reads = reads;
	seen->read_bytes = bytes;
}

// Under the lock, for get_robust_list.
static void take_address(_Atomic uint64_t *left, gaddr *place)
{
	uint64_t address = *left;
	if (!address)
		return;
	GUARD(&tasks_lock);
	*place = gaddr_of(address);
	*left = 0;
}

// A runtime's monitor thread, such as Go's, sleeps all the time and makes only these calls.
static bool only_waits_or_wakes(long nr)
{
	return nr == SYS_futex || nr == SYS_nanosleep || nr == SYS_sched_yield ||
	       nr == SYS_epoll_wait || nr == SYS_epoll_pwait || nr == SYS_tgkill ||
	       nr == SYS_rt_sigreturn;
}

void published_after_run(struct task *t)
{
	struct answers *answers = guest_thread_answers(t->thread);
	if (t->published.was_on) {
		take_address(&answers->robust_list, &t->robust_list);
		take_address(&answers->clear_child_tid, &t->clear_child_tid);
	}
	if (answers->has_slept && !only_waits_or_wakes(regs_syscall_nr(&t->regs))) {
		answers->has_slept = false;
		host_epoch_end();
	}
	if (!mm_catch_up(t->mm))
		t->waiter.killed = true;
	count_reads(t, answers);
	if (task_uses_mirror(t))
		mirror_settle(t->fds->mirror);
}

void published_after_syscall(struct task *t, long result)
{
	// Not every sleep ends the epoch by itself: a futex's wait is the stub's on either
	// platform, and a deadline may have passed before its call began.
	if (result == -ETIMEDOUT || t->syscall_nr == SYS_nanosleep ||
	    t->syscall_nr == SYS_clock_nanosleep)
		guest_thread_answers(t->thread)->has_slept = true;
	descriptors_after_syscall(t, result);
	view_after_syscall(t);
}

void published_withdraw(struct task *t)
{
	task_leave_mirror(t);
	recall_actions(t);
	view_withdraw(t);
	t->published.reads = t->published.read_bytes = 0;
	t->published.readahead_limit = 0;
}

void published_exit(void)
{
	busy_poll_stop();
}

void task_quiesce(struct task *t)
{
	OWNED(mirror) mirror = task_mirror(t);
	if (mirror)
		mirror_quiesce(mirror);
	GUARD(&tasks_lock);
	signal_actions_locked(t->process);
}

void published_quiesce_all(void)
{
	mirrors_quiesce_all();
	quiesce_is_due = false;
}

void published_revoke_all(void)
{
	delegations_revoke_all();
	published_quiesce_all();
}
