// The watchdog: a process, named picket-warden, that enforces --timeout and a sampled --memory from
// outside, and measures the peak for --report. The launcher cannot do that, since a guest on a
// terminal can have it stopped.
#pragma once

#include "runtime/core/sandbox.h"
#include "runtime/do/caps.h"

struct findings {
	atomic_bool timed_out, has_killed_for_memory;
	_Atomic int64_t most_held, most_cache; // of all its memory samples
};

struct watchdog {
	const struct sandbox *sandbox;
	const struct caps *caps;
	int64_t deadline;
	bool wants_peak;
	hostfd pidfd;		   // of the process
	struct findings *findings; // shared with it; NULL if none is needed
};

// Starts one if the caps or `wants_peak` call for it. These two log the cause of a failure.
MUST_USE long watchdog_start(struct watchdog *watchdog, const struct sandbox *sandbox,
			     const struct caps *caps, bool wants_peak);
// Replaces a process that was killed, or that knows older caps; or starts the first.
MUST_USE long watchdog_restart(struct watchdog *watchdog);
// For a sampled --memory.
bool watchdog_has_killed(const struct watchdog *watchdog);
// Also for a zeroed one.
struct findings watchdog_stop(struct watchdog *watchdog);
