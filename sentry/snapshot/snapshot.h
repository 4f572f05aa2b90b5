// Saving a whole sandbox, and restoring it. base/snapshot.h says how each object is coded.
//
// The order matters, since each part needs those before it:
//
// 1. The CPU, and what the guest changed in the filesystems that it was given.
// 2. Every process and task, without what it holds (tasks.c).
// 3. Each task's memory, and then its directories and descriptors, on its own thread.
// 4. The links that had to wait, such as mounts and epoll's items, and then locks.
#pragma once

#include "base/snapshot.h"
#include "sentry/lifecycle/launch.h"

// The sandbox that is saved, or the empty one that is restored into. All is borrowed.
struct sandbox_parts {
	struct account *account;
	struct container_cgroup *cgroup;
	struct fork_server *fork_server;
	syscall_handler *const *handlers;
	struct user_ns *users;
	struct namespaces *ns;
	struct file *stdio[3]; // for a restore
	// The process that it ends with, or NULL. A restore sets it, and gives no reference.
	struct process *main;
	struct tty *terminal; // the host's, of that process
	// For a restore that needs one. It may set `terminal`, and then puts its files in `stdio`.
	long (*adopt_terminal)(struct sandbox_parts *parts);
};

// Each borrows the socket of base/snapshot_protocol.h, and logs the cause of a failure.
// Gives 1 if the sandbox is to end, and then leaves it frozen.
MUST_USE long sandbox_save(struct sandbox_parts *parts, hostfd socket);
// Leaves it frozen. After a failure it is fit only to be ended.
MUST_USE long sandbox_restore(struct sandbox_parts *parts, hostfd socket);

// What the files of this folder share.
extern const struct snapshot_kind *const snapshot_kinds[];
extern const struct snapshot_kind task_kind;
MUST_USE long snapshot_processes(struct snapshot *s, struct sandbox_parts *parts);
MUST_USE long snapshot_holdings(struct snapshot *s);
// Before anything is saved: takes in what the frozen tasks' stubs have done by themselves.
void snapshot_catch_up(struct pid_ns *ns);
