// Pausing a sandbox that has no freezer, by stopping its Sentry and its stubs. None of those can
// send a signal to the others, so they stay stopped whatever the guest does.
#pragma once

#include "runtime/support/host_process.h"

// Returns once none of them runs. Logs the cause of a failure.
MUST_USE long sandbox_pause(struct host_process sentry);
void sandbox_resume(struct host_process sentry);
