// Further descriptor tables, which keep nameless files open however low the limit on descriptors
// is. Each belongs to a thread, which takes and hands out files over a socket.
//
// Trust:   the Sentry chooses the numbers that it asks for.
// Locking: one lock covers all tables, and is held for the length of an order.
#pragma once

#include "base/host.h"

// Borrows `file`, and gives the number under which it is kept.
MUST_USE long fd_tables_add(hostfd file);
MUST_USE long fd_tables_fetch(uint64_t number, hostfd *out);
// Gives the last descriptor, so that the host frees the file in the caller's own time.
MUST_USE long fd_tables_remove(uint64_t number, hostfd *out);
