// The filesystems through which the kernel describes itself. Their files are made on first use.
#pragma once

#include "fs/vfs/mount.h"

struct pid;
struct pid_ns;
struct task;

// A /proc that shows the processes of `ns`.
MUST_USE long procfs_new(const struct mount_request *request, struct pid_ns *ns,
			 struct inode **root);
// Whether a node of /proc or /sys is the top of one that leaves nothing out.
bool proc_shows_whole(struct inode *inode);
// Whether a node of /proc or /sys is a directory that is always empty, so a mount there hides
// nothing.
bool proc_has_room_to_mount(struct inode *inode);

// The process whose /proc/PID directory `fd` is, or -EBADF.
MUST_USE long procfs_get_pid(struct task *t, int fd, struct pid **out);

// Each is a filesystem_maker. procfs_make is for a task, and shows its pid namespace.
MUST_USE long procfs_make(const struct mount_request *request, struct inode **root);
MUST_USE long sysfs_make(const struct mount_request *request, struct inode **root);

// The types that a guest can mount, as /proc/filesystems lists them.
enum { FILESYSTEM_TYPES = 8 };
extern const struct filesystem_type {
	const char *name;
	filesystem_maker *make;
} filesystem_types[FILESYSTEM_TYPES];

struct namespaces;
// Sets a sysctl of the ipc or uts namespace, such as kernel.shmmax. -ENOENT for any other.
MUST_USE long proc_sysctl_set(struct namespaces *ns, const char *name, const char *text);

extern const struct snapshot_kind proc_node_kind, proc_text_kind;
