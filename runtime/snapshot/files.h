// The runtime's side of base/snapshot_protocol.h: the directory that holds a snapshot.
//
// Trust: the Sentry may have fallen. It chooses the numbers and the bytes of files in that
//        directory alone, and is given none that it can write to.
#pragma once

#include "base/host.h"

struct snapshot_files {
	const char *path; // for messages
	hostfd directory;
	// For a save.
	bool is_new;
	hostfd former;	// the snapshot whose files it may share, or HOSTFD_NONE
	hostfd signals; // gives up when this can be read
};

// Gives the ends of a new socket for the protocol.
MUST_USE long snapshot_socket_pair(hostfd *ours, hostfd *theirs);
// Serves the Sentry up to SNAPSHOT_END, which it leaves for snapshot_answer_end. Gives -EPIPE if
// the Sentry gives up first, and logs the cause of any other failure.
MUST_USE long snapshot_serve(const struct snapshot_files *files, hostfd socket);
void snapshot_answer_end(hostfd socket, bool ends_sandbox);
