// The directory of --state. The launcher only claims it: the gofer opens the files in it by number,
// and the Sentry reads them (fs/changelog).
#pragma once

#include "runtime/do/view.h"

#define KEPT_STATE_FILES "picket-state"

// Makes it if need be, locks it for as long as the process lasts, and hides it from the guest.
// Gives the directory of its files. Logs the cause of a failure.
MUST_USE long kept_state_claim(const char *path, struct view *view, const char **out);
