// Starting a sandbox's host processes, and ending them.
#pragma once

#include "gofer/gofer.h"
#include "sentry/boot/spec.h"

struct sandbox_spec {
	const struct gofer_export *exports;
	size_t export_count;
	struct container_spec container;
	struct process_spec process;
};

// The caller's children. A pid is 0 once it has been reaped.
struct sandbox {
	pid_t gofer, sentry;
	hostfd tether; // of the first process
};

// Starts the gofer and the Sentry side by side, and waits for neither. The process gets the
// caller's descriptors 0 to 2. Logs the cause of a failure.
MUST_USE long sandbox_start(const struct sandbox_spec *spec, struct sandbox *out);

// Reaps those that have ended. False if the sandbox has broken, in which case the cause is logged.
bool sandbox_check(struct sandbox *sandbox, bool wait_for_sentry);
// Kills whatever is left, and waits until it has gone.
void sandbox_end(struct sandbox *sandbox);
