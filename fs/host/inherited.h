// What the parts of fs/host share.
#pragma once

#include "base/poller.h"
#include "fs/host/host.h"

struct inherited {
	struct inode inode;
	struct host_file *host;
	int host_flags; // as we found them
	int number;	// the descriptor that the guest got it as

	// For a stream.
	atomic_bool may_block; // the host has no RWF_NOWAIT for it
	atomic_bool watched;
	struct poller_watch watch;
	struct waitq changed;
};

static inline struct inherited *inherited_of(const struct file *file)
{
	return container_of(file->layer, struct inherited, inode);
}

// Pipes, sockets, terminals and other devices.
extern const struct file_ops host_stream_ops;
