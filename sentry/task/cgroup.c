#include "sentry/task/cgroup.h"

#include "base/journal.h"
#include "base/log.h"
#include "sentry/task/origin.h"

static bool is_full(const struct guest_cgroup *cgroup)
{
	GUARD(&tasks_lock);
	return cgroup->limits.tasks && cgroup->tasks >= cgroup->limits.tasks;
}

void cgroup_explain_refusal(const struct task *t)
{
	struct origin *origin = t->process->origin;
	if (!is_full(t->cgroup) ||
	    atomic_exchange(origin ? &origin->told_of_tasks : &t->cgroup->told_of_tasks, true))
		return;
	journal_note(JOURNAL_DENIED, "a new process or thread\na higher --pids");
	log_warning("denied a new process or thread; allow it with a higher --pids, or pids limit");
}
