// Scheduling policies.
//
// Linux: real-time policies are refused, as in a cgroup that has no real-time share.
#include <sched.h>

#include "sentry/syscall/handlers.h"
#include "sentry/system/priority.h"
#include "sentry/uaccess/copy.h"

enum {
	REALTIME_PRIORITY_MAX = 99,
	POLICY_UNCHANGED = -1,
	FLAG_RESET_ON_FORK = 0x01,
	FLAG_KEEP_POLICY = 0x08,
	FLAG_KEEP_PARAMS = 0x10,
	FLAGS_UTIL_CLAMP = 0x60,
	FLAGS_ALL = 0x7f,
	ATTRIBUTES_FIRST_SIZE = 48,
};

#define ROUND_ROBIN_SLICE (100 * MILLISECOND)
#define FAIR_SLICE (4 * MILLISECOND)

// The kernel's struct sched_attr.
struct attributes {
	uint32_t size;
	int policy;
	uint64_t flags;
	int nice;
	uint32_t priority;
	uint64_t runtime, deadline, period;
	uint32_t util_min, util_max;
};
_Static_assert(sizeof(struct attributes) == 56, "sched_attr");

static bool policy_is_realtime(int policy)
{
	return policy == SCHED_FIFO || policy == SCHED_RR;
}

static bool policy_is_fair(int policy)
{
	return policy == SCHED_OTHER || policy == SCHED_BATCH;
}

static bool policy_exists(int policy)
{
	return policy_is_realtime(policy) || policy_is_fair(policy) || policy == SCHED_IDLE ||
	       policy == SCHED_DEADLINE;
}

static bool change_needs_privilege(const struct task *target, const struct scheduling *next)
{
	const struct scheduling *now = &target->scheduling;
	if (next->nice < now->nice && !nice_is_within_limit(target, next->nice))
		return true;
	if (now->policy == SCHED_IDLE && next->policy != SCHED_IDLE &&
	    !nice_is_within_limit(target, now->nice))
		return true;
	return now->reset_on_fork && !next->reset_on_fork;
}

static long scheduling_change(struct task *t, pid_t pid, const struct attributes *wanted,
			      bool sets_nice)
{
	GUARD(&tasks_lock);
	struct task *target = task_find_locked(t, pid);
	if (!target)
		return -ESRCH;
	struct scheduling next = target->scheduling;
	if (wanted->policy != POLICY_UNCHANGED) {
		next.policy = wanted->policy;
		next.reset_on_fork = wanted->flags & FLAG_RESET_ON_FORK;
	}
	if (!policy_exists(next.policy) || (wanted->flags & ~(uint64_t)FLAGS_ALL))
		return -EINVAL;
	if (!(wanted->flags & FLAG_KEEP_PARAMS)) {
		if (wanted->priority > REALTIME_PRIORITY_MAX)
			return -EINVAL;
		next.priority = (int)wanted->priority;
		if (sets_nice && policy_is_fair(next.policy))
			next.nice = nice_clamp(wanted->nice);
	}
	if (policy_is_realtime(next.policy) != (next.priority != 0))
		return -EINVAL;
	// No bandwidth can be promised, so a valid reservation is refused as Linux refuses a
	// user's.
	if (next.policy == SCHED_DEADLINE)
		return wanted->runtime && wanted->runtime <= wanted->deadline ? -EPERM : -EINVAL;
	if (!priority_may_change_locked(t, target) || policy_is_realtime(next.policy) ||
	    (change_needs_privilege(target, &next) && !cred_capable(t->cred, CAP_SYS_NICE)))
		return -EPERM;
	if (wanted->flags & FLAGS_UTIL_CLAMP)
		return -EOPNOTSUPP;
	return priority_set_locked(target, &next);
}

static long policy_set(struct task *t, pid_t pid, struct attributes wanted, gaddr priority_at)
{
	if (gaddr_is_null(priority_at) || pid < 0)
		return -EINVAL;
	TRY(copy_in(t, &wanted.priority, priority_at, sizeof wanted.priority));
	return scheduling_change(t, pid, &wanted, false);
}

long sys_sched_setparam(struct task *t, pid_t pid, gaddr priority_at)
{
	return policy_set(t, pid, (struct attributes){ .policy = POLICY_UNCHANGED }, priority_at);
}

long sys_sched_setscheduler(struct task *t, pid_t pid, int policy, gaddr priority_at)
{
	if (policy < 0)
		return -EINVAL;
	struct attributes wanted = {
		.policy = policy & ~SCHED_RESET_ON_FORK,
		.flags = policy & SCHED_RESET_ON_FORK ? FLAG_RESET_ON_FORK : 0,
	};
	return policy_set(t, pid, wanted, priority_at);
}

static long attributes_fetch(struct task *t, gaddr at, struct attributes *out)
{
	uint32_t size;
	TRY(copy_in(t, &size, at, sizeof size));
	size = size ? size : ATTRIBUTES_FIRST_SIZE;
	long result = size < ATTRIBUTES_FIRST_SIZE || size > ABI_PAGE
			      ? -E2BIG
			      : copy_struct_in(t, out, sizeof *out, at, size);
	if (result == -E2BIG) {
		size = sizeof *out;
		IGNORE(copy_out(t, at, &size, sizeof size));
	}
	return result;
}

long sys_sched_setattr(struct task *t, pid_t pid, gaddr attributes_at, unsigned flags)
{
	if (gaddr_is_null(attributes_at) || pid < 0 || flags)
		return -EINVAL;
	struct attributes wanted = { 0 };
	TRY(attributes_fetch(t, attributes_at, &wanted));
	if (wanted.policy < 0)
		return -EINVAL;
	if (wanted.flags & FLAG_KEEP_POLICY)
		wanted.policy = POLICY_UNCHANGED;
	return scheduling_change(t, pid, &wanted, true);
}

long sys_sched_getattr(struct task *t, pid_t pid, gaddr attributes_at, unsigned size,
		       unsigned flags)
{
	if (gaddr_is_null(attributes_at) || pid < 0 || size > ABI_PAGE ||
	    size < ATTRIBUTES_FIRST_SIZE || flags)
		return -EINVAL;
	struct scheduling now;
	TRY(scheduling_of(t, pid, &now));
	struct attributes shown = {
		.size = MIN(size, (unsigned)sizeof shown),
		.policy = now.policy,
		.flags = now.reset_on_fork ? FLAG_RESET_ON_FORK : 0,
		.nice = policy_is_realtime(now.policy) ? 0 : now.nice,
		.priority = (uint32_t)now.priority,
	};
	return copy_out(t, attributes_at, &shown, shown.size);
}

long sys_sched_getparam(struct task *t, pid_t pid, gaddr priority_at)
{
	if (gaddr_is_null(priority_at) || pid < 0)
		return -EINVAL;
	struct scheduling now;
	TRY(scheduling_of(t, pid, &now));
	return copy_out(t, priority_at, &now.priority, sizeof now.priority);
}

long sys_sched_getscheduler(struct task *t, pid_t pid)
{
	if (pid < 0)
		return -EINVAL;
	struct scheduling now;
	TRY(scheduling_of(t, pid, &now));
	return now.policy | (now.reset_on_fork ? SCHED_RESET_ON_FORK : 0);
}

long sys_sched_get_priority_max(struct task *t, int policy)
{
	if (!policy_exists(policy))
		return -EINVAL;
	return policy_is_realtime(policy) ? REALTIME_PRIORITY_MAX : 0;
}

long sys_sched_get_priority_min(struct task *t, int policy)
{
	return policy_exists(policy) ? policy_is_realtime(policy) : -EINVAL;
}

long sys_sched_rr_get_interval(struct task *t, pid_t pid, gaddr interval_at)
{
	if (pid < 0)
		return -EINVAL;
	struct scheduling now;
	TRY(scheduling_of(t, pid, &now));
	struct timespec interval = timespec_of(now.policy == SCHED_FIFO ? 0
					       : now.policy == SCHED_RR ? ROUND_ROBIN_SLICE
									: FAIR_SLICE);
	return copy_out(t, interval_at, &interval, sizeof interval);
}

// There is nothing to do: when CPUs are scarce, the switch to the Sentry has already yielded.
long sys_sched_yield(struct task *t)
{
	return 0;
}
