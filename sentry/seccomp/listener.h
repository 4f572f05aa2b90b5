// SECCOMP_RET_USER_NOTIF: a call waits until whoever holds its filter's listener has answered it.
#pragma once

#include <linux/seccomp.h>

#include "base/snapshot.h"
#include "sentry/task/seccomp_state.h"
#include "sentry/task/task.h"

// Gives a new filter its listener, and a file for that.
MUST_USE long listener_new(struct task *t, struct seccomp_filter *filter, bool waits_killably,
			   struct file **out);
// True if the call is to run. Otherwise it leaves the call's result, which may ask for a restart.
bool listener_ask(struct task *t, struct listener *listener, const struct seccomp_data *call,
		  long *result);

extern const struct snapshot_kind listener_file_kind;
MUST_USE long listener_snapshot(struct snapshot *s, struct seccomp_filter *filter);
