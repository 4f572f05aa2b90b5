// The files in the host's /proc that tell of a stub's pages. The launcher opens them.
#pragma once

#include <sys/types.h>

#include "base/host.h"

enum stub_file { STUB_PAGEMAP, STUB_SMAPS, STUB_CLEAR_REFS, STUB_MEM, STUB_FILES };

// A request has a stub_file and a pidfd. Its reply has the same serial, and 0 with the descriptor
// or else an errno.
struct stub_file_message {
	uint32_t serial;
	int32_t value;
};

// It must have a receive timeout, which is the chance to notice a kill.
void stub_files_set_socket(hostfd socket);
// `stub` is a pid in the Sentry's own namespace.
MUST_USE long stub_file_open(pid_t stub, enum stub_file which, hostfd *out);
