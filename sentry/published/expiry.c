#include "sentry/published/expiry.h"

#include "base/host_epoch.h"
#include "base/timer.h"
#include "fs/vfs/public_paths.h"
#include "sentry/published/known_paths.h"
#include "sentry/task/task.h"

static atomic_bool is_armed;

// For the stubs that answer everything themselves, and so never come to expiry_check.
static void expire_all(struct timer *timer)
{
	is_armed = false;
	GUARD(&dcache_lock);
	public_paths_invalidate_locked();
}

void expiry_arm(struct task *t, int64_t epoch)
{
	static struct timer timer = { .fire = expire_all };
	t->told_in_epoch = t->told_in_epoch ?: epoch;
	if (!is_armed && !atomic_exchange(&is_armed, true))
		timer_set(&timer, epoch + HOST_EPOCH_MAX);
}

void expiry_check(struct task *t)
{
	if (!t->told_in_epoch || !host_epoch_was_ended(t->told_in_epoch))
		return;
	t->told_in_epoch = 0;
	known_paths_forget(t);
}
