// What the Sentry asks of the runtime while it saves or loads a snapshot, down a stream socket.
//
// A snapshot is a directory of files with numbers. The Sentry never holds one that it can write to,
// so it cannot change a snapshot, or the copies that map it, afterwards.
//
// Trust: the runtime takes only numbers and bytes, and the snapshot's header.
#pragma once

#include <stdint.h>

#define SNAPSHOT_MAGIC "picket snapshot\n"
#define SNAPSHOT_STATE_NAME "state"

// At the start of the state file.
struct snapshot_header {
	char magic[sizeof SNAPSHOT_MAGIC - 1];
	uint32_t version;
	uint32_t checksum;		  // zlib's CRC-32 of all that follows it
	int64_t monotonic, raw, boottime; // the clocks when it was made
};

enum { SNAPSHOT_STATE_FILE = 0, SNAPSHOT_SLOTS = 2 };

enum snapshot_verb {
	// These have no answer. After a failure, the runtime closes the socket.
	SNAPSHOT_CREATE, // the file `number`, to be written through `slot`
	SNAPSHOT_WRITE, // the `len` bytes that follow, at offset `number`; with none, sets the size
	SNAPSHOT_REMOVE, // the file `number`
	// The answer is an int32_t: an errno, or else a count with a read-only descriptor.
	SNAPSHOT_OPEN, // 1 if code may run from it. A save takes it over from the last snapshot.
	SNAPSHOT_END,  // all is written; 1 if the sandbox is to end, with no descriptor
};

struct snapshot_request {
	uint32_t verb, slot;
	uint64_t number, len;
};
