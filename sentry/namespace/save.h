// Namespaces in a snapshot (base/snapshot.h).
#pragma once

#include "base/snapshot.h"
#include "net/save.h"
#include "sentry/ipc/save.h"
#include "sentry/task/task.h"

extern const struct snapshot_kind namespaces_kind, cgroup_ns_kind, uts_ns_kind;
// The inode of a file of /proc/PID/ns.
extern const struct snapshot_kind ns_inode_kind;

// Numbers those that the sandbox started with.
MUST_USE long snapshot_give_namespaces(struct snapshot *s, struct namespaces *ns);
