// The systemd cgroup driver. A container gets a delegated scope, and lives in a cgroup inside it,
// whose limits systemd leaves alone. All that can fail logs the cause.
#pragma once

#include "runtime/cgroup/resources.h"

#define SCOPE_INNER_NAME "container"

struct scope {
	const char *slice, *unit;
	bool is_of_do; // which can do without, so a failure to start is not logged
};

// Whether the manager to ask is a user's own.
bool scope_is_of_user(void);
// Has systemd move the caller to a new scope, and gives where the container's cgroup belongs.
MUST_USE long scope_enter(struct scope scope, const struct resources *resources,
			  struct cgroup *out);
// Has systemd move one or two processes to a new scope. The list ends with 0.
MUST_USE long scope_start(struct scope scope, const pid_t *pids);
// The same unless they are there, and waits for all of version 1's hierarchies.
MUST_USE long scope_take(struct scope scope, const pid_t *pids);
// Has systemd move a process to a cgroup inside the scope of `picket do`.
MUST_USE long scope_attach(const char *unit, const struct cgroup *cgroup, pid_t pid);
// The innermost of our manager's slices that holds the cgroup, or else its usual one.
const char *scope_slice_around(const struct cgroup *cgroup);
// Sets what counts only among siblings, and so must be the scope's own.
MUST_USE long scope_update(const char *unit, const struct resources *resources, bool unified);
// Gives the scope the limits that the cgroup inside it has, since monitors read the scope's.
MUST_USE long scope_copy_limits(const char *unit, const struct cgroup *cgroup);
// Before that cgroup's quota is changed.
MUST_USE long scope_lift_quota(const char *unit, const struct cgroup *cgroup);
// For when the container's cgroup has been removed.
MUST_USE long scope_remove(const char *unit, struct cgroup cgroup);
