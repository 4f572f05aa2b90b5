// Senders that wait for memory: to a pipe, a socket or a message queue.
//
// A stalled sender is woken when its own receiver has made room, which its owner reports, or when
// its account has. A timer looks for the second, since memory is freed under any lock.
//
// Locking: call these under the lock that covers the queue, so that no wake is missed.
#pragma once

#include "base/account.h"
#include "base/wait.h"

// A zeroed one is not stalled.
struct backpressure {
	atomic_bool stalled; // until then, poll must not say that it is writable
	struct list_node node;
	struct waitq *events;
	struct buffer_request {
		struct account *account;
		enum account_use use;
		size_t least; // what a sender cannot split
		bool drained; // all that it sent before has been read
	} request;
};

// How many bytes may be queued now: 0, or `least` and more. A drained queue may take a little of
// the account's reserve, so that no stream waits for another's receiver.
size_t buffer_room(struct buffer_request request);

// Gives -EAGAIN, and later wakes `events` for writing.
MUST_USE long backpressure_stall(struct backpressure *pressure, struct waitq *events,
				 struct buffer_request request);
// Lets the sender try again. Also call it before `pressure` is freed.
void backpressure_release(struct backpressure *pressure);
