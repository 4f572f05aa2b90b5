// --name: a sandbox that is listed among the containers while it runs, so that `exec`, `ps` and
// `kill` reach it. All that can fail logs the cause.
#pragma once

#include "runtime/core/stand_in.h"
#include "runtime/core/state.h"

// Takes the name, and holds the state's lock.
MUST_USE long name_claim(const char *name, const struct process_spec *process, struct state *out);
// Once the process has been asked to start: takes callers, and lets go of the lock.
MUST_USE long name_publish(struct state *state, struct stand_in *stand_in);
void name_release(struct state *state);
