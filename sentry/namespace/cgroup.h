// Cgroup namespaces: the cgroup that a task takes for the root.
#pragma once

#include "sentry/task/cgroup.h"

// Never changes once a task has it.
struct cgroup_ns {
	struct ref ref;
	struct user_ns *owner;
	struct cgroup *root;
	struct inode *dir; // the root's, which keeps it even after it is removed
};

// The cgroup whose directory it is, or NULL.
struct cgroup *cgroup_of_inode(const struct inode *inode);

// `dir` is a cgroup's directory, and is borrowed.
struct cgroup_ns *cgroup_ns_new(struct account *account, struct user_ns *owner, struct inode *dir);
// Its root is the task's cgroup.
struct cgroup_ns *cgroup_ns_new_here(struct task *t, struct user_ns *owner);
// For a child that is born in another cgroup. -EBADF unless `dir` is a cgroup's directory.
MUST_USE long cgroup_ns_move_root(struct cgroup_ns *ns, struct inode *dir);
DECLARE_REF(cgroup_ns)
