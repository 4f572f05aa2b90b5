// `up` and --name: a sandbox that is listed among the containers while it runs, so that `exec`,
// `ps` and `kill` reach it. All that can fail logs the cause.
#pragma once

#include "runtime/core/stand_in.h"
#include "runtime/core/state.h"
#include "runtime/do/options.h"

// Takes the name, and holds the state's lock.
MUST_USE long name_claim(struct do_options *options, struct state *out);
// Once it takes callers: says so, and lets go of the lock.
MUST_USE long name_publish(struct state *state, const struct sandbox *sandbox,
			   const struct caps *caps);
// In a later command, before it resolves a host path: the sandbox may have left symlinks there.
void name_distrust_paths(const struct state *state);
void name_release(struct state *state);
