// Cgroup version 2 for the guest.
//
// Theory of operation
//
// Each container has a tree, whose root stands for the container. The root's files show the limits
// that it was given, which the host enforces, and cannot be written. All below is the guest's, and
// the host knows nothing of it, so the Sentry enforces those limits itself:
//
// - pids.max is checked at each clone (sentry/task/cgroup.c).
// - A frozen or throttled process is *held*: its tasks sleep where they would take a signal.
// - One thread, the monitor, samples CPU time and memory, and then throttles or kills (monitor.c).
// - Device rules are small eBPF programs, run at each open and mknod of a device (devices.c).
//
// A cgroup is part of its directory's inode, and lives as long. rules.c has what may be done to the
// tree, cpu.c what cpu.max and cpu.weight do, files.c the control files, text.c an open one, and
// fs.c the inodes.
//
// Locking: tasks_lock covers every cgroup. An inode is never dropped under it.
// Linux:   as mounted with nsdelegate. No cgroup is threaded, and the root may have both processes
//          and controllers, as the machine's root may.
#pragma once

#include "fs/vfs/mount.h"
#include "sentry/namespace/cgroup.h"

// Gives a container its tree, owned by `owner`, and a namespace that has all of it.
MUST_USE long cgroup_tree_new(struct account *account, struct container_cgroup *container,
			      const struct cred *owner, struct cgroup_ns **out);
// Any process that is left goes to the root.
void cgroup_tree_remove(struct container_cgroup *container);

// A filesystem_maker, for a task. It shows its cgroup namespace.
MUST_USE long cgroupfs_make(const struct mount_request *request, struct inode **root);

// For CLONE_INTO_CGROUP. Gives the cgroup whose directory `file` is, if the task's child may be
// born there.
MUST_USE long cgroup_for_child_locked(struct task *t, const struct file *file, bool is_thread,
				      struct cgroup **out);
// After a process has come to its cgroup from another.
void cgroup_receive_locked(struct process *process, const struct cgroup *from);
// Whether it is in a cgroup that the guest has made, under the memory controller.
bool cgroup_counts_memory_of(const struct process *process);

// The whole tree, and where each process is. They have all been listed.
MUST_USE long cgroup_tree_snapshot(struct snapshot *s, struct cgroup_ns *first);
extern const struct snapshot_kind cgroup_dir_kind, cgroup_file_kind, cgroup_text_kind,
	device_program_kind;
