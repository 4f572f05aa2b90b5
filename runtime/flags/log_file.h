// The log that a container engine asks for with --log. It takes every message, and stderr takes
// only errors, since stderr is the container's and callers parse what other commands print.
#pragma once

#include <sys/types.h>

#include "base/host.h"

enum { TIMESTAMP_SIZE = 40 };

// Opens those that the settings name. With none, errors and what --debug and --strace ask for go to
// stderr. `id` is the command's first operand, or empty.
MUST_USE long log_file_open(const char *id);
// Opens the file of any such flag for appending, unless `given` is NULL. Logs a failure.
MUST_USE long log_file_open_one(const char *flag, const char *given, const char *id, mode_t mode,
				hostfd *out);
// HOSTFD_NONE if there is none.
hostfd log_file_descriptor(void);
// That of --debug-log, if --log is given too.
hostfd log_file_debug_descriptor(void);
// A gofer keeps only the first of those, and descriptor 2.
void log_file_enter_gofer(void);
// Where errors go besides: descriptor 2 until this is called.
void log_file_set_stderr(hostfd fd);

// The present, as in RFC 3339.
void timestamp_now(char out[TIMESTAMP_SIZE]);
