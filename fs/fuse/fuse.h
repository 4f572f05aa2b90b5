// FUSE: /dev/fuse, and the filesystems that a guest's daemon serves through it. Nothing of it
// reaches the host.
//
// Linux:   as fuse(4), protocol 7.31. No data is cached, so each read and write is a request. Locks
//          stay in the kernel, and no shared mapping can be written.
#pragma once

#include "fs/vfs/file.h"

void fuse_device_register(void);

// What FUSE has to know of tasks.
struct fuse_tasks {
	struct file *(*file_of)(int fd); // of the calling task, with a reference
	// NULL if the thread serves no task. *pid is its number in `pid_ns`.
	const struct cred *(*identify)(const void *pid_ns, pid_t *pid);
	void *(*pid_ns_get)(void);
	void (*pid_ns_put)(void *pid_ns);
};
// A filesystem_maker, but for `tasks`.
MUST_USE long fuse_make(const struct mount_request *request, const struct fuse_tasks *tasks,
			struct inode **root);

extern const struct snapshot_kind fuse_node_kind;
