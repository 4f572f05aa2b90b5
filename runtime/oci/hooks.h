// The programs that a config.json asks us to run at points of a container's life.
#pragma once

#include "runtime/core/state.h"

// In the order in which they run.
enum hook_kind {
	HOOK_PRESTART,
	HOOK_CREATE_RUNTIME,
	HOOK_CREATE_CONTAINER, // on the host, in the container's network namespace
	HOOK_START_CONTAINER,  // in the sandbox
	HOOK_POSTSTART,
	HOOK_POSTSTOP,

};
// Ends with NULL.
extern const char *const hook_names[];

void hooks_check(struct field config);
// Runs those of one kind in turn. Logs the cause of a failure, which stops
// the rest unless the container has started.
MUST_USE long hooks_run(const struct state *state, enum hook_kind kind);
