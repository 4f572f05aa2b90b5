// Epochs: for how long what we have learnt of the host's files may be taken for true.
//
// A program can rely on a change by the host only once it has had word of it. So an epoch ends
// whenever word may have come in: through a pipe, a socket, a lock or a signal, or because a sleep
// is over. It also ends by itself, for a program that only polls.
#pragma once

#include "base/clock.h"
#include "base/list.h"

// The manual promises 50 ms, which leaves a timer some time to be late.
#define HOST_EPOCH_MAX (40 * MILLISECOND)

// The present one, named by the monotonic time at which it began. It only rises.
int64_t host_epoch(void);
// Call it after taking something from the host, and before a guest can see that.
void host_epoch_end(void);
// Reads no clock, so it misses an end by age that nobody else has noticed.
bool host_epoch_was_ended(int64_t epoch);

// For what is published where no one will ask for the epoch.
struct epoch_watch {
	void (*ended)(struct epoch_watch *watch); // may take leaf locks
	struct list_node node;
};
// Calls `ended` once, when that epoch ends, before any host_epoch_end returns; or at once if it is
// over. A watch that is set already stays as it is. Hold no lock that `ended` takes.
void host_epoch_watch(struct epoch_watch *watch, int64_t epoch);
void host_epoch_unwatch(struct epoch_watch *watch);
