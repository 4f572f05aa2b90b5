// The warden: a process that watches a sandbox's time and memory from outside, and ends it at a
// cap. The launcher cannot do that, since a guest on a terminal can have it stopped.
#pragma once

#include "runtime/do/caps.h"
#include "runtime/sandbox.h"

struct findings {
	atomic_bool timed_out, out_of_memory;
	_Atomic int64_t peak_memory;
};

struct warden {
	pid_t pid;		   // 0 if there is none
	struct findings *findings; // shared with it
};

// Starts one if the caps or `wants_peak` call for it. Logs the cause of a failure.
MUST_USE long warden_start(struct warden *warden, const struct sandbox *sandbox,
			   const struct caps *caps, bool wants_peak);
// Also for a zeroed one.
struct findings warden_dismiss(struct warden *warden);
