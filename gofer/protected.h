// Protected names: those in a writable export from which the host's programs would later run a
// guest's commands unasked. They are the dot names in a home, and git's hooks and configuration.
// They are refused by name, so they need not exist, unless one is an export itself.
#pragma once

#include "gofer/target.h"

// Serves a request that changes something or opens a file for writing, or refuses it with -EROFS.
MUST_USE long protected_serve(struct exchange *x, serve_function *serve);
// For each file that a request has made.
void protected_note_made(const struct gofer_request *request, const struct target *file);
