// Nice values and I/O priorities, of a thread, a process group or a user.
//
// Linux: I/O priorities are only kept, as with the I/O scheduler "none".
#include "sentry/system/priority.h"

#include <linux/ioprio.h>

#include "platform/platform.h"
#include "sentry/syscall/handlers.h"

enum { IO_LEVELS = 8, IO_CLASS_BITS = 7 };

// Walks the tasks that a (which, who) pair names.
struct selection {
	struct task *caller;
	int which; // PRIO_PROCESS, PRIO_PGRP or PRIO_USER
	uint32_t who;
	pid_t next;
};

static bool selection_includes_locked(const struct selection *s, const struct task *task)
{
	const struct cred *cred = s->caller->cred;
	if (s->which == PRIO_USER)
		return task_real_cred_locked(task)->uid ==
		       (s->who ? id_to_global(&cred->user_ns->uids, s->who) : cred->uid);
	if (!s->who)
		return task->process->group == s->caller->process->group;
	return pid_number(task->process->group, task_pid_ns(s->caller)) == (pid_t)s->who;
}

static struct task *selection_next_locked(struct selection *s)
{
	if (s->which == PRIO_PROCESS)
		return s->next++ ? NULL : task_find_locked(s->caller, (pid_t)s->who);
	struct pid_ns *ns = task_pid_ns(s->caller);
	for (struct pid *pid; (pid = pid_from_locked(ns, s->next));) {
		s->next = pid_number(pid, ns) + 1;
		if (pid->task && selection_includes_locked(s, pid->task))
			return pid->task;
	}
	return NULL;
}

bool priority_may_change_locked(const struct task *t, const struct task *target)
{
	const struct cred *mine = t->cred, *theirs = task_real_cred_locked(target);
	bool same_owner = mine->euid == theirs->uid || mine->euid == theirs->euid;
	return (same_owner && !(theirs->permitted & ~mine->permitted)) ||
	       cred_capable_in(mine, theirs->user_ns, CAP_SYS_NICE);
}

bool nice_is_within_limit(const struct task *target, int nice)
{
	return (uint64_t)(NICE_MAX + 1 - nice) <= task_limit(target, RLIMIT_NICE);
}

long sys_getpriority(struct task *t, int which, int who)
{
	if (which < PRIO_PROCESS || which > PRIO_USER)
		return -EINVAL;
	GUARD(&tasks_lock);
	struct selection selection = { t, which, (uint32_t)who };
	long highest = -ESRCH;
	for (struct task *task; (task = selection_next_locked(&selection));)
		highest = MAX(highest, NICE_MAX + 1 - task->scheduling.nice);
	return highest;
}

long priority_set_locked(struct task *target, const struct scheduling *next)
{
	const struct scheduling *now = &target->scheduling;
	if (target->thread && (next->policy != now->policy || next->nice != now->nice) &&
	    guest_thread_set_priority(target->thread, next->policy, next->nice) < 0)
		return -EPERM;
	target->scheduling = *next;
	return 0;
}

static long nice_set_locked(struct task *t, struct task *target, int nice)
{
	if (!priority_may_change_locked(t, target))
		return -EPERM;
	if (nice < target->scheduling.nice && !nice_is_within_limit(target, nice) &&
	    !cred_capable(t->cred, CAP_SYS_NICE))
		return -EACCES;
	struct scheduling next = target->scheduling;
	next.nice = nice;
	return priority_set_locked(target, &next) < 0 ? -EACCES : 0;
}

long sys_setpriority(struct task *t, int which, int who, int nice)
{
	if (which < PRIO_PROCESS || which > PRIO_USER)
		return -EINVAL;
	GUARD(&tasks_lock);
	struct selection selection = { t, which, (uint32_t)who };
	long result = -ESRCH;
	for (struct task *task; (task = selection_next_locked(&selection));) {
		long changed = nice_set_locked(t, task, nice_clamp(nice));
		if (changed < 0 || result == -ESRCH)
			result = changed;
	}
	return result;
}

static long io_selection(struct task *t, int which, int who, struct selection *out)
{
	if (which < IOPRIO_WHO_PROCESS || which > IOPRIO_WHO_USER)
		return -EINVAL;
	*out = (struct selection){ t, which - IOPRIO_WHO_PROCESS + PRIO_PROCESS, (uint32_t)who };
	return 0;
}

// A task that set none has the one that its nice value implies.
static int io_priority_in_effect(const struct scheduling *scheduling)
{
	if (scheduling->io_priority >> IOPRIO_CLASS_SHIFT != IOPRIO_CLASS_NONE)
		return scheduling->io_priority;
	return IOPRIO_CLASS_BE << IOPRIO_CLASS_SHIFT | (scheduling->nice - NICE_MIN) / 5;
}

long sys_ioprio_get(struct task *t, int which, int who)
{
	struct selection selection;
	TRY(io_selection(t, which, who, &selection));
	GUARD(&tasks_lock);
	long best = -ESRCH;
	for (struct task *task; (task = selection_next_locked(&selection));) {
		int priority = which == IOPRIO_WHO_PROCESS
				       ? task->scheduling.io_priority
				       : io_priority_in_effect(&task->scheduling);
		best = best < 0 ? priority : MIN(best, priority);
	}
	return best;
}

long sys_ioprio_set(struct task *t, int which, int who, int priority)
{
	int class = (priority >> IOPRIO_CLASS_SHIFT) & IO_CLASS_BITS;
	if (class > IOPRIO_CLASS_IDLE || (class == IOPRIO_CLASS_NONE && priority % IO_LEVELS))
		return -EINVAL;
	if (class == IOPRIO_CLASS_RT && !cred_capable(t->cred, CAP_SYS_ADMIN) &&
	    !cred_capable(t->cred, CAP_SYS_NICE))
		return -EPERM;
	struct selection selection;
	TRY(io_selection(t, which, who, &selection));
	GUARD(&tasks_lock);
	long result = -ESRCH;
	for (struct task *task; (task = selection_next_locked(&selection)); result = 0) {
		uid_t owner = task_real_cred_locked(task)->uid;
		if (owner != t->cred->euid && owner != t->cred->uid &&
		    !cred_capable(t->cred, CAP_SYS_NICE))
			return -EPERM;
		task->scheduling.io_priority = (uint16_t)priority;
	}
	return result;
}

long scheduling_of(struct task *t, pid_t pid, struct scheduling *out)
{
	GUARD(&tasks_lock);
	struct task *target = task_find_locked(t, pid);
	if (!target)
		return -ESRCH;
	*out = target->scheduling;
	return 0;
}
