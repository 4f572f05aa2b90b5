// `picket exec --serve FD`: commands for a library, without the start of a program for each. The
// protocol is in docs/reference/formats.md.
//
// The server keeps one forked child waiting for the next request. That child becomes the request's
// `picket exec`, and the server forks another once the command is on its way.
#pragma once

#include "runtime/do/report.h"

// Returns only in a child, which then has the request's stdio. Gives its link, and in *argv its
// words after "exec". A failure is logged.
MUST_USE long exec_server_run(hostfd socket, char ***argv);
// In that child. `outcome` is read as it exits, however that comes about.
void exec_server_started(const struct outcome *outcome);
