// The TCP listeners of the host's network namespace, for a container that was given that network.
#pragma once

#include "base/cursor.h"

// Before the gofer is confined.
MUST_USE long host_listeners_open(void);
// Writes a struct relay_listener for each whose socket `is_ours` does not know. One at a time.
MUST_USE long host_listeners_put(bool (*is_ours)(uint64_t inode), struct writer *out);
