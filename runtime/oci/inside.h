// Reaching a running sandbox's files, with the rights of one of its users.
#pragma once

#include "runtime/core/state.h"
#include "runtime/flags/accounts.h"
#include "sentry/layer/transfer.h"

// Begins a transfer of RPC_COPY. `who` is NULL for the sandbox's own user.
MUST_USE long inside_request(struct transfer *t, const struct state *state,
			     const struct identity *who, struct item request);
// For --user. Names are those of the sandbox's own files. A failure ends the command.
struct identity inside_parse_user(const struct state *state, const char *text);
