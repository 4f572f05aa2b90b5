#include "sentry/task/cgroup.h"

#include "base/journal.h"
#include "base/log.h"

static bool is_first_refusal(struct guest_cgroup *cgroup)
{
	GUARD(&tasks_lock);
	if (cgroup->has_refused_a_task || !cgroup->limits.tasks ||
	    cgroup->tasks < cgroup->limits.tasks)
		return false;
	return cgroup->has_refused_a_task = true;
}

void cgroup_explain_refusal(const struct task *t)
{
	if (!is_first_refusal(t->cgroup))
		return;
	journal_note(JOURNAL_DENIED, "a new process or thread\na higher --pids");
	log_warning("denied a new process or thread; allow it with a higher --pids, or pids limit");
}
