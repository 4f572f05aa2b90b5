// The programs that a config.json asks us to run on the host, at points of a container's life.
#pragma once

#include "runtime/oci/state.h"

// The kinds that are supported, and then NULL.
extern const char *const hook_kinds[];

void hooks_check(struct field config);
// Runs those of one kind in turn, until one fails. Logs the cause of a failure.
MUST_USE long hooks_run(const struct state *state, const char *kind, enum status status);
