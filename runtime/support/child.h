// Running a helper, such as a hook, and waiting for it.
#pragma once

#include "base/host.h"

struct child {
	const char *name; // for messages
	// Runs in the fork, and gives its exit status, or a negative errno.
	long (*run)(const void *argument);
	const void *argument;
	const char *input;   // for its stdin; may be NULL
	int timeout_seconds; // 0 if there is none
	bool may_fail;	     // so that is not logged
};

// Fails unless it exits with 0, and then logs what it printed.
MUST_USE long child_run(const struct child *child);
