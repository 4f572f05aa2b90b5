// The stderr of `picket up` is the file ROOT/NAME/log, since its caller goes away. Each command
// that comes later prints the lines that appear there meanwhile, but for other commands' own.
//
// Trust: the Sentry writes there too, so each line is escaped again.
#pragma once

#include "runtime/core/state.h"

struct messages {
	hostfd file; // HOSTFD_NONE for a sandbox of `picket do`
	off_t offset;
	uint32_t origin; // as log_origin
};

// In the launcher: makes the file its stderr. Logs the cause of a failure.
MUST_USE long messages_begin(const struct state *state);
// From the end of the file.
struct messages messages_follow(const struct state *state, uint32_t origin);
void messages_print(struct messages *messages);
