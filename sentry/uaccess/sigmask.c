#include "sentry/uaccess/sigmask.h"

#include "sentry/task/signal.h"
#include "sentry/uaccess/copy.h"

long signal_mask_for_call(struct task *t, gaddr mask, size_t size)
{
	sigbits blocked;
	if (gaddr_is_null(mask))
		return 0;
	if (size != sizeof blocked)
		return -EINVAL;
	TRY(copy_in(t, &blocked, mask, sizeof blocked));
	GUARD(&tasks_lock);
	t->signals.saved_mask = signal_blocked_locked(t);
	t->signals.restore_mask = true;
	signal_set_blocked_locked(t, blocked);
	return 0;
}
