// What a named sandbox hands down to the copies that `fork` and `rollback` start: its flags, as
// `update` has left them. They come from the launcher, and never from the snapshot or the Sentry.
#pragma once

#include "runtime/core/state.h"
#include "runtime/do/options.h"

// Each list ends with NULL.
struct heritage {
	const char *cwd; // on the host
	char **flags;
	char **flags_of_up;  // which `do` does not take
	char **flags_of_one; // what only one sandbox at a time can have: its ports, layer and
			     // report
	char **flag_files, **guarded; // host paths that a copy must not change either
	bool can_be_replaced;
};

// In the launcher.
MUST_USE long heritage_write(const struct do_options *options, hostfd file);
// Logs the cause of a failure.
MUST_USE long heritage_ask(const struct state *state, struct heritage *out);
