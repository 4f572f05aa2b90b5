// SECCOMP_RET_USER_NOTIF: a call waits until whoever holds its filter's listener has answered it.
#pragma once

#include <linux/seccomp.h>

#include "base/snapshot.h"
#include "sentry/task/seccomp_state.h"
#include "sentry/task/task.h"

// Gives a new filter its listener, and a file for that.
MUST_USE long listener_new(struct task *t, struct seccomp_filter *filter, bool waits_killably,
			   struct file **out);
// Gives the task a notification, which listener_await or listener_withdraw takes away.
MUST_USE long listener_notify(struct task *t, struct listener *listener,
			      const struct seccomp_data *call);
// True if the call is to run. Otherwise it leaves the call's result, which may ask for a restart.
// The notification stays only if a freeze has cut the wait short, and `may_resume`.
bool listener_await(struct task *t, bool may_resume, long *result);
void listener_withdraw(struct task *t);

extern const struct snapshot_kind listener_file_kind;
MUST_USE long listener_snapshot(struct snapshot *s, struct seccomp_filter *filter);
// After the task's call and its filters.
MUST_USE long notification_snapshot(struct snapshot *s, struct task *t);
