// What epoll, eventfd, signalfd and timerfd files have in common.
#pragma once

#include "fs/vfs/file.h"
#include "fs/vfs/snapshot.h"

struct task;

// Gives a descriptor for a new file. It takes `private`, which must hold no resource yet.
// `flags` are O_CLOEXEC and O_NONBLOCK.
MUST_USE long event_file_install(struct task *t, const char *name, const struct file_ops *ops,
				 void *private, unsigned flags);
// Their seek operation, which succeeds and does nothing.
long event_file_seek(struct file *file, off_t offset, int whence);

// For kcmp: the address of the file that an epoll instance watches as `fd`, past `skipped` others.
MUST_USE long epoll_find_watched(struct file *instance, int fd, size_t skipped, const void **out);

// The first step of their kinds. A load gives the file `size` zeroed bytes as its `private`.
MUST_USE long event_file_snapshot(struct snapshot *s, void **object, const struct file_ops *ops,
				  size_t size);
extern const struct snapshot_kind epoll_kind, eventfd_kind, pidfd_kind, signalfd_kind, timerfd_kind;
