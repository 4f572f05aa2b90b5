// POSIX message queues. Each IPC namespace has a flat filesystem of them.
//
// Locking: the directory's inode lock covers its names, and mqueue.lock a queue.
#pragma once

#include <signal.h>

#include "base/backpressure.h"
#include "base/tree.h"
#include "fs/vfs/file.h"

struct ipc_ns;
struct task;

// The kernel's struct mq_attr.
struct mqueue_attributes {
	long flags, capacity, message_size, count;
	long reserved[4];
};

// Who is told when a message reaches the empty queue.
struct mqueue_notice {
	struct pid *process;	// NULL if nobody
	const struct file *via; // weak; closing it cancels the notice
	int kind, signal;
	union sigval value;
	struct file *socket; // for SIGEV_THREAD, with the cookie that glibc's helper awaits there
	uint8_t cookie[32];
};

struct mqueue {
	struct inode inode;
	struct waitq changed;
	long capacity, message_size;
	uid_t payer; // whose RLIMIT_MSGQUEUE it counts against
	struct list_node directory_node;
	char *name;

	struct mutex lock; // RANK_IPC; covers the rest
	struct backpressure pressure;
	struct tree messages;
	long count, bytes, sleeping_receivers;
	struct mqueue_notice notice;
};

extern const struct file_ops mqueue_file_ops;
void mqueue_drop_messages(struct mqueue *queue);
// For a snapshot. The notice refers to files and a process, so it comes last.
MUST_USE long mqueue_messages_snapshot(struct snapshot *s, struct mqueue *queue);
MUST_USE long mqueue_notice_snapshot(struct snapshot *s, void *queue);

// Opens a queue in the task's namespace. `attributes` are for a new one, and may be NULL.
MUST_USE long mqueue_open(struct task *t, const char *name, int flags, mode_t mode,
			  const struct mqueue_attributes *attributes, struct file **out);
MUST_USE long mqueue_unlink(struct task *t, const char *name);

// The namespace's directory, to mount at /dev/mqueue.
MUST_USE long mqueuefs_root(struct account *account, struct ipc_ns *ns, struct inode **root);
// A filesystem_maker, for a task.
MUST_USE long mqueuefs_make(const struct mount_request *request, struct inode **root);
