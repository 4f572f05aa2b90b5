// Host I/O in batches, on an io_uring. seccomp cannot see inside a ring, so it is made before the
// filter and restricted to the operations named here, on its own table of files. If the host has
// no io_uring, or another thread has the ring, the same is done with plain calls.
#pragma once

#include <sys/types.h>

#include "base/filter.h"
#include "base/host.h"

struct ring_operation {
	uint8_t opcode;
	const char *name, *reason;
};

// Each counts as a host syscall.
enum { RING_OPERATION_COUNT = 2 };
extern const struct ring_operation ring_operations[RING_OPERATION_COUNT];
extern const struct filter_rule host_ring_rules[];

// Before the Sentry's filter. False if the host refuses.
bool host_ring_init(void);

// Flushes them all at once, so that they share the disk's commits. Gives the first error.
MUST_USE long host_flush_files(const hostfd *files, size_t count);
// Starts to read a range into the host's page cache. A `len` of 0 is up to the end.
void host_read_ahead(hostfd file, off_t offset, off_t len);
