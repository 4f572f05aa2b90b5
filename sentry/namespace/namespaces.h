// A task's set of namespaces: the first one, and those that clone and unshare derive from it.
#pragma once

#include <sched.h>

#include "sentry/task/task.h"

#define CLONE_NEW_NAMESPACES                                                                       \
	(CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET | \
	 CLONE_NEWCGROUP)

DECLARE_REF(namespaces)

// A set with fresh uts and ipc namespaces, owned as `mount` is. It takes references of its own
// to the others. `domain_name` may be NULL.
struct namespaces *namespaces_new(struct account *account, struct mount_ns *mount,
				  struct net_ns *net, struct pid_ns *pids,
				  struct cgroup_ns *cgroups, const char *host_name,
				  const char *domain_name);
// A set that shares all with `ns`. Its members may be replaced until a task is given it.
struct namespaces *namespaces_copy(struct account *account, const struct namespaces *ns);

// The cred and the namespaces for a child of `t`: references to t's own, unless `clone_flags` ask
// for new ones. CLONE_NEWNS moves `child_fs` into the new mounts. The child's pid belongs in
// (*ns_out)->pid_for_children.
MUST_USE long namespaces_clone(struct task *t, uint64_t clone_flags, struct fs_context *child_fs,
			       struct cred **cred_out, struct namespaces **ns_out);

// Moves the calling task. Both are borrowed, and `fs` must lie in ns->mount.
void task_set_namespaces(struct task *t, struct namespaces *ns, struct fs_context *fs);
