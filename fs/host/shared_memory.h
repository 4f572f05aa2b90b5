// Memfds that stubs map and fill without asking us. Their pages outlast the process that the host
// kills at a memory limit, so the Sentry must leave room for them or be the next to go.
#pragma once

#include "base/host.h"

// They keep only descriptors below this number, which leaves some for tasks and for the host's
// files. Call it before there are threads.
void shared_memory_allow_descriptors(size_t count);
bool shared_memory_may_keep(hostfd fd);

// -ENFILE if no such descriptor is left.
MUST_USE long shared_memory_new(struct account *account, const char *name, size_t size,
				struct host_file **out);
// One that the Sentry maps too, at *memory, for as long as it lasts. It is charged in full.
enum { SHARED_RINGS_MAX = 8192 }; // each takes a descriptor and a mapping of the Sentry's
MUST_USE long shared_ring_new(struct account *account, const char *name, size_t size,
			      struct host_file **out, void **memory);
// How much of one is on its account already.
void shared_memory_set_charged(struct host_file *file, size_t bytes);
// Ask before a file grows by `bytes`. It looks at the memfds only once in a while.
bool shared_memory_leaves_room(struct account *account, size_t bytes);
