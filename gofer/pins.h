// Directories that may not be renamed, because a read-only path leads through them: another could
// then be built in its place. They cannot be removed either, since they are never empty.
#pragma once

#include "base/host.h"

// Before the first request.
MUST_USE long pin_directory(hostfd directory);
// Cannot be raced: only a rename of a pinned directory could give `name` to one.
bool is_pinned(hostfd parent, const char *name);
