// Steps of a container's life that several commands take. The caller holds its lock, and each
// logs the cause of a failure.
#pragma once

#include "runtime/core/state.h"

// Fails with "cannot VERB" unless it has that status.
MUST_USE long container_expect(const struct state *state, enum status wanted, const char *verb);
MUST_USE long container_start(struct state *state);
// Kills it, and removes all that is left of it.
MUST_USE long container_destroy(struct state *state);

// The only operand of a command whose flags have been read.
const char *container_id_operand(int argc, char **argv);
