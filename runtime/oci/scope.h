// The systemd cgroup driver. A container gets a delegated scope, and lives in a cgroup inside it,
// whose limits systemd leaves alone. All that can fail logs the cause.
#pragma once

#include "runtime/oci/resources.h"

struct scope {
	const char *slice, *unit;
};

// From a cgroupsPath of the form SLICE:PREFIX:NAME, which may be absent. Ends the command if it has
// another form.
struct scope scope_read(struct field path, const char *id);
// Has systemd move the caller to a new scope, and gives where the container's cgroup belongs.
MUST_USE long scope_enter(struct scope scope, const struct resources *resources,
			  struct cgroup *out);
// Sets what counts only among siblings, and so must be the scope's own.
MUST_USE long scope_update(const char *unit, const struct resources *resources, bool unified);
// For when the container's cgroup has been removed.
MUST_USE long scope_remove(const char *unit, struct cgroup cgroup);
