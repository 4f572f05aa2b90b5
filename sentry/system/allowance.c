#include "sentry/system/allowance.h"

#include "base/journal.h"
#include "base/log.h"

static bool is_first_refusal(struct allowance *allowance)
{
	GUARD(&tasks_lock);
	if (allowance->has_refused_a_task || !allowance->limits.tasks ||
	    allowance->tasks < allowance->limits.tasks)
		return false;
	return allowance->has_refused_a_task = true;
}

void allowance_explain_refusal(const struct task *t)
{
	if (!is_first_refusal(t->allowance))
		return;
	journal_note(JOURNAL_DENIED, "a new process or thread\na higher --pids");
	log_warning("denied a new process or thread; allow it with a higher --pids, or pids limit");
}
