// The Sentry's wall against the host, all but its filter: namespaces, ids, capabilities, Landlock.
#pragma once

#include <sys/types.h>

#include "base/host.h"

// What the launcher works out ahead, because the Sentry opens nothing.
struct confinement {
	bool privileged;  // the launcher is root over several ids, so the Sentry takes another
	uid_t unused_uid; // who, if so
};

// Logs the cause of a failure.
MUST_USE long confinement_plan(struct confinement *out);
// Like fork, but the child is pid 1 of a new pid namespace. Logs the cause of a failure.
MUST_USE long confinement_fork(const struct confinement *plan);
// Raises the wall around that child, which does not outlive the launcher. Logs the cause of a
// failure.
MUST_USE long confinement_enter(const struct confinement *plan);
