// inotify, and its forerunner F_NOTIFY.
#pragma once

#include "base/snapshot.h"
#include "fs/vfs/file.h"

struct task;

// As /proc/sys/fs/inotify shows them. The limit on watches is for each instance.
enum { INOTIFY_QUEUE_MAX = 16384, INOTIFY_WATCHES_MAX = 1 << 20 };

// `events` are DN_ bits.
MUST_USE long directory_notify(struct task *t, int fd, struct file *file, unsigned events);

extern const struct snapshot_kind inotify_kind;
// F_NOTIFY's watch, of a file that has an owner.
MUST_USE long directory_notify_snapshot(struct snapshot *s, struct file *file);
