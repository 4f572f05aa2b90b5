// A thread that sends a link's frames while a fast stream crosses it. A send copies its frames and
// runs the peer's whole receive path, which the stream's task can then leave to another CPU.
//
// Locking: all is under the namespace's lock.
#pragma once

#include "net/core/stack.h"

struct tx_thread {
	struct net_ns *ns;
	// Sends what has gathered. Gives whether more is already waiting.
	bool (*send)(struct tx_thread *tx_thread);
	bool running;
	int task_cpu; // which this thread keeps off

	bool may_run;
	size_t recent_bytes;
	int64_t recent_since, runs_until;
};

void tx_thread_init(struct tx_thread *tx_thread, struct net_ns *ns,
		    bool (*send)(struct tx_thread *tx_thread));
// For each frame, either way. Starts the thread once they make a stream.
void tx_thread_count(struct tx_thread *tx_thread, size_t len);
// Stops it for good. `running` soon becomes false.
void tx_thread_stop(struct tx_thread *tx_thread);
