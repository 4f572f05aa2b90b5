// Pids and signals in a snapshot (base/snapshot.h).
#pragma once

#include "base/snapshot.h"
#include "sentry/task/task.h"

extern const struct snapshot_kind pid_ns_kind, pid_kind, signal_actions_kind;

// For a field that is NULL or holds a reference.
MUST_USE static inline long snapshot_held_pid(struct snapshot *s, struct pid **pid)
{
	TRY(snapshot_optional(s, &pid_kind, pid, NULL));
	if (s->loading && *pid)
		pid_get(*pid);
	return 0;
}

// A pid is loaded without its numbers being taken. This takes them, once it names something.
MUST_USE long pid_claim_locked(struct snapshot *s, struct pid *pid);
// Signals whose memory belongs to their sender are left to the sender.
MUST_USE long snapshot_signal_queue_locked(struct snapshot *s, struct signal_queue *queue);
MUST_USE long snapshot_siginfo(struct snapshot *s, siginfo_t *info);
