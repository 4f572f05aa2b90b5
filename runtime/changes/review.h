// Showing a changeset on the caller's terminal, and asking whether to apply it.
#pragma once

#include "runtime/changes/changeset.h"

// Both log the cause of a failure.
MUST_USE long review_check_terminal(void);
// Gives 1 for yes and 0 for no. `signals` is a signalfd, if they are blocked.
MUST_USE long review_ask(const struct changeset *set, hostfd signals);
