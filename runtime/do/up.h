// `picket up` forks the launcher of `picket do`, and returns once that has its sandbox ready. Each
// of these logs the cause of a failure.
#pragma once

#include "runtime/core/state.h"
#include "runtime/do/options.h"

// Gives 0 in the launcher, and its pid in the command.
MUST_USE long up_fork(void);

// In the launcher, before it starts the sandbox: lets go of all that the caller gave it.
MUST_USE long up_leave_caller(const struct state *state);
// Fails if the command was killed meanwhile.
MUST_USE long up_tell_ready(void);

// In the command. Gives its exit status.
MUST_USE long up_await(pid_t launcher, const struct do_options *options);
