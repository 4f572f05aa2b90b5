// Starting a sandbox from a snapshot. Each function logs the cause of a failure.
#pragma once

#include "base/snapshot_protocol.h"
#include "runtime/core/sandbox.h"

struct saved_sandbox {
	const char *path; // without symlinks; NULL if there is none
	hostfd directory;
	struct sandbox_clocks clocks;
};

// Reads no more than the header. `flag` is for messages.
MUST_USE long saved_sandbox_open(const char *flag, const char *path, struct saved_sandbox *out);
// After sandbox_create, in a sandbox that was started with its clocks. If it `resumes`, the saved
// command goes on with the caller's stdio, and this stands for sandbox_launch. If not, the saved
// processes get /dev/null. A failure of the Sentry's shows as for any request.
MUST_USE long saved_sandbox_restore(struct saved_sandbox *saved, struct sandbox *sandbox,
				    bool resumes);
