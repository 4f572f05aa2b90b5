// A process that the runtime starts, tethered to its stand-in.
#pragma once

#include "base/host.h"
#include "sentry/boot/container.h"

enum { STDIO_COUNT = 3 };

// What joins a process to the host.
struct process_ends {
	hostfd stdio[STDIO_COUNT];
	hostfd tether;
};

// Takes the descriptors. Logs the cause of a failure.
MUST_USE long tethered_process_start(struct container *container, const struct process_spec *spec,
				     const struct process_ends *ends);
