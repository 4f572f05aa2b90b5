// --name: a sandbox that is listed among the containers while it runs, so that `exec`, `ps` and
// `kill` reach it. All that can fail logs the cause.
#pragma once

#include "runtime/oci/state.h"
#include "runtime/stand_in.h"

// Takes the name, and holds the state's lock.
MUST_USE long name_claim(const char *name, const struct process_spec *process, struct state *out);
// Once the process has been asked to start: takes callers, and lets go of the lock.
MUST_USE long name_publish(struct state *state, struct stand_in *stand_in);
void name_release(struct state *state);

bool state_is_of_do(const struct state *state);
// For `picket ps`: prints the guest's processes.
MUST_USE long name_list_processes(const struct state *state);
// Kills the guest, and waits while the launcher writes --keep and --report. False if the Sentry
// does not obey.
bool name_end(const struct state *state);
