// The one thread that watches host descriptors and runs their callbacks.
#pragma once

#include "base/host.h"
#include "base/tree.h"

struct poller_watch {
	hostfd fd;
	// Runs on the poller's thread with no lock held, and must not block. It may be spurious.
	void (*ready)(struct poller_watch *watch, uint32_t events);
	struct tree_node node; // the poller's own
};

// Makes the host's epoll, which the Sentry's filter forbids later. Starts no thread.
MUST_USE long poller_init(void);
// Runs callbacks for ever on the calling thread.
_Noreturn void poller_run(void);

// `events` are epoll's, EPOLLET and EPOLLONESHOT included. -EPERM for a regular file.
MUST_USE long poller_add(struct poller_watch *watch, uint32_t events);
MUST_USE long poller_modify(struct poller_watch *watch, uint32_t events);
// Afterwards the callback is not running, unless it is the caller, and the watch may be freed.
// It waits for a running callback, so hold no lock that the callback takes.
void poller_remove(struct poller_watch *watch);
