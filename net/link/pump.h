// A thread that sends a link's frames while a fast stream crosses it. A send copies its frames and
// runs the peer's whole receive path, which the stream's task can then leave to another CPU.
//
// Locking: all is under the namespace's lock.
#pragma once

#include "net/core/stack.h"

struct pump {
	struct net_ns *ns;
	// Sends what has gathered. Gives whether more is already waiting.
	bool (*send)(struct pump *pump);
	bool running;
	int task_cpu; // which the pump keeps off

	bool may_run;
	size_t recent_bytes;
	int64_t recent_since, runs_until;
};

void pump_init(struct pump *pump, struct net_ns *ns, bool (*send)(struct pump *pump));
// For each frame, either way. Starts the thread once they make a stream.
void pump_count(struct pump *pump, size_t len);
// For good. `running` soon becomes false.
void pump_stop(struct pump *pump);
