// Resource limits and usage. Each limit is enforced where its resource is taken.
#include "sentry/fd/fdtable.h"
#include "sentry/syscall/handlers.h"
#include "sentry/system/usage.h"
#include "sentry/task/fds.h"
#include "sentry/time/timers.h"
#include "sentry/uaccess/copy.h"

static bool may_reach_limits(const struct cred *caller, const struct cred *target)
{
	bool same_user = caller->uid == target->uid && caller->uid == target->euid &&
			 caller->uid == target->suid;
	bool same_group = caller->gid == target->gid && caller->gid == target->egid &&
			  caller->gid == target->sgid;
	return (same_user && same_group) ||
	       cred_capable_in(caller, target->user_ns, CAP_SYS_RESOURCE);
}

// `wanted` is NULL to change nothing.
static long limit_exchange(struct task *t, struct task *target, unsigned resource,
			   const struct rlimit *wanted, struct rlimit *old)
{
	GUARD(&tasks_lock);
	if (target != t && !may_reach_limits(t->cred, task_real_cred_locked(target)))
		return -EPERM;
	if (resource >= RLIM_NLIMITS)
		return -EINVAL;
	struct rlimit *limit = &target->process->limits[resource];
	*old = *limit;
	if (!wanted)
		return 0;
	if (wanted->rlim_cur > wanted->rlim_max)
		return -EINVAL;
	if (resource == RLIMIT_NOFILE && wanted->rlim_max > FDS_MAX)
		return -EPERM;
	if (wanted->rlim_max > limit->rlim_max && !cred_capable(t->cred, CAP_SYS_RESOURCE))
		return -EPERM;
	WRITE_ONCE(limit->rlim_cur, wanted->rlim_cur);
	WRITE_ONCE(limit->rlim_max, wanted->rlim_max);
	LIST_FOR_EACH(thread, &target->process->threads, struct task, thread_node)
		task_publish_locked(thread);
	return 0;
}

long sys_prlimit64(struct task *t, pid_t pid, unsigned resource, gaddr wanted_at, gaddr old_at)
{
	struct rlimit wanted, old;
	bool sets = !gaddr_is_null(wanted_at);
	if (sets)
		TRY(copy_in(t, &wanted, wanted_at, sizeof wanted));
	OWNED(task) target = task_find(t, pid);
	if (!target)
		return -ESRCH;
	TRY(limit_exchange(t, target, resource, sets ? &wanted : NULL, &old));
	if (sets && resource == RLIMIT_CPU)
		process_timers_limit_changed(target->process);
	if (sets && resource == RLIMIT_NOFILE)
		task_stop_mirror(target);
	return gaddr_is_null(old_at) ? 0 : copy_out(t, old_at, &old, sizeof old);
}

long sys_getrlimit(struct task *t, unsigned resource, gaddr limit_at)
{
	struct rlimit limit;
	TRY(limit_exchange(t, t, resource, NULL, &limit));
	return copy_out(t, limit_at, &limit, sizeof limit);
}

long sys_setrlimit(struct task *t, unsigned resource, gaddr limit_at)
{
	if (gaddr_is_null(limit_at))
		return -EFAULT;
	return sys_prlimit64(t, 0, resource, limit_at, gaddr_of(0));
}

long sys_getrusage(struct task *t, int who, gaddr usage_at)
{
	if (who != RUSAGE_SELF && who != RUSAGE_THREAD && who != RUSAGE_CHILDREN)
		return -EINVAL;
	struct rusage rusage = usage_to_rusage(
		who == RUSAGE_THREAD ? task_usage(t)
		: who == RUSAGE_SELF ? process_usage(t->process)
				     : usage_when_counted(&t->process->children_usage));
	return copy_out(t, usage_at, &rusage, sizeof rusage);
}
