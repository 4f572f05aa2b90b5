// The files of /proc/PID that tell how a task is scheduled, and what it waits for.
#include <sys/syscall.h>

#include "sentry/proc/tables.h"
#include "sentry/syscall/table.h"
#include "sentry/system/load.h"
#include "sentry/system/usage.h"

long proc_show_schedstat(const struct proc_view *view, struct text *out)
{
	struct usage usage = task_usage(view->task);
	text_printf(out, "%ld %ld %lu\n", usage.user_ns + usage.system_ns,
		    task_run_delay(view->task), usage.sleeps + usage.counts.preemptions + 1);
	return 0;
}

static void show_count(struct text *out, const char *label, int64_t count)
{
	text_printf(out, "%-45s:%21ld\n", label, count);
}

// The lines that are about the host's run queues are left out.
long proc_show_sched(const struct proc_view *view, struct text *out)
{
	enum { REALTIME_LOWEST = 99, NICE_ZERO = 120 };
	const struct task *task = view->task;
	struct usage usage = task_usage(view->task);
	int64_t ran = usage.user_ns + usage.system_ns;
	GUARD(&tasks_lock);
	text_printf(out, "%s (%d, #threads: %zu)\n", task->name, pid_number(task->pid, view->ns),
		    proc_thread_count_locked(task->process));
	text_printf(out, "-------------------------------------------------------------------\n");
	text_printf(out, "%-45s:%14ld.%06ld\n", "se.sum_exec_runtime", ran / MILLISECOND,
		    ran % MILLISECOND);
	show_count(out, "nr_switches", (int64_t)(usage.sleeps + usage.counts.preemptions));
	show_count(out, "nr_voluntary_switches", (int64_t)usage.sleeps);
	show_count(out, "nr_involuntary_switches", (int64_t)usage.counts.preemptions);
	show_count(out, "policy", task->scheduling.policy);
	show_count(out, "prio",
		   task->scheduling.priority ? REALTIME_LOWEST - task->scheduling.priority
					     : NICE_ZERO + task->scheduling.nice);
	return 0;
}

// A stub that waits on a futex alone has the registers. Once it is interrupted, the wait goes on
// through the Sentry. Gives the task's state.
static char settle_locked(const struct task *task)
{
	int64_t deadline = deadline_after(SECOND);
	bool is_alone = task->thread && guest_thread_is_parked(task->thread) &&
			READ_ONCE(task->syscall_nr) < 0;
	if (is_alone)
		guest_thread_interrupt(task->thread);
	for (; is_alone && task->thread && clock_now() < deadline &&
	       (READ_ONCE(task->syscall_nr) < 0 || task_state_locked(task) == 'R');
	     mutex_lock(&tasks_lock)) {
		mutex_unlock(&tasks_lock);
		wait_uninterruptible(deadline_after(100 * MICROSECOND));
	}
	return task_state_locked(task);
}

// The registers are the task's own, and hold still only while it does not run.
long proc_show_syscall(const struct proc_view *view, struct text *out)
{
	const struct task *task = view->task;
	GUARD(&tasks_lock);
	if (task != view->reader && settle_locked(task) == 'R') {
		text_printf(out, "running\n");
		return 0;
	}
	TRY(proc_check_access_locked(view)); // it may have run a set-id program meanwhile
	struct regs regs = task->exited ? (struct regs){ 0 } : task->regs;
	long nr = task->exited ? -1 : READ_ONCE(task->syscall_nr);
	struct syscall_arguments given = regs_arguments(&regs, false);
	text_printf(out, "%ld", nr);
	for (int i = 0; i < SYSCALL_ARGUMENTS && nr >= 0; i++)
		text_printf(out, " 0x%lx", given.of[i]);
	text_printf(out, " 0x%lx 0x%lx\n", regs_sp(&regs), regs_pc(&regs));
	return 0;
}

// Linux's name for the place, where that follows from the call. Otherwise it is our handler's.
static const char *wait_channel(long nr)
{
	switch (nr) {
	case SYS_futex:
		return "futex_wait_queue";
	case SYS_nanosleep:
	case SYS_clock_nanosleep:
		return "hrtimer_nanosleep";
	case SYS_wait4:
	case SYS_waitid:
		return "do_wait";
	case SYS_poll:
	case SYS_ppoll:
		return "do_sys_poll";
	case SYS_select:
	case SYS_pselect6:
		return "do_select";
	case SYS_epoll_wait:
	case SYS_epoll_pwait:
	case SYS_epoll_pwait2:
		return "ep_poll";
	case SYS_rt_sigtimedwait:
		return "do_sigtimedwait";
	case SYS_rt_sigsuspend:
		return "sigsuspend";
	default:
		return NULL;
	}
}

long proc_show_wchan(const struct proc_view *view, struct text *out)
{
	struct task *task = view->task;
	GUARD(&tasks_lock);
	char state =
		task_may_inspect_locked(view->reader, task, true) ? task_state_locked(task) : 'R';
	long nr = task->thread && guest_thread_is_parked(task->thread)
			  ? SYS_futex
			  : READ_ONCE(task->syscall_nr);
	if (state == 'T' || state == 't')
		text_printf(out, state == 'T' ? "do_signal_stop" : "ptrace_stop");
	else if (state != 'S' || nr < 0 || nr >= SYSCALLS_MAX || !syscalls[nr].name)
		text_printf(out, "0");
	else if (wait_channel(nr))
		text_printf(out, "%s", wait_channel(nr));
	else
		text_printf(out, "sys_%s", syscalls[nr].name);
	return 0;
}

// Its one frame is the place where the task waits.
long proc_show_stack(const struct proc_view *view, struct text *out)
{
	if (!cred_capable(view->opener, CAP_SYS_ADMIN))
		return -EACCES;
	TEXT(place, view->reader->account);
	TRY(proc_show_wchan(view, &place));
	if (place.len > 1)
		text_printf(out, "[<0>] %.*s+0x0/0x0\n", (int)place.len, place.data);
	return place.failed ? -ENOMEM : 0;
}
