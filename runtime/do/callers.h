// The launcher of a named sandbox serves the commands that come later, and decides when a sandbox
// of `picket up` goes down: on a request or a signal, when it is idle, or when its owner has gone.
#pragma once

#include "runtime/core/stand_in.h"
#include "runtime/core/state.h"
#include "runtime/do/options.h"
#include "runtime/do/watchdog.h"

enum { DEFAULT_GRACE_MILLISECONDS = 5000 };

// Listens from now on, and serves within stand_in_wait. It keeps all that it is given. Logs the
// cause of a failure.
MUST_USE long callers_listen(struct do_options *options, struct state *state,
			     struct stand_in *stand_in, struct watchdog *watchdog);
// Takes the socket, which holds off --idle-timeout until its other end is closed.
void callers_count(hostfd socket);
// Once the guest has ended: refuses new callers.
void callers_stop(void);
// Last of all: answers those who wait for the end.
void callers_tell_end(int status);
