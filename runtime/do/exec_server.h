// `picket exec --serve FD`: one command after another for a library, without the start of a host
// process for each. The protocol is in docs/reference/formats.md. A failure is logged.
#pragma once

#include "runtime/do/report.h"

// `outcome` is read as each request ends, even if that is by an exit.
MUST_USE long exec_server_begin(hostfd socket, const struct outcome *outcome);
// Waits for a request and takes its stdio. Gives its link, and in *argv its words after "exec".
MUST_USE long exec_server_take(char ***argv);
// Ends the request if the server can take another. If not, the caller exits with that status.
bool exec_server_goes_on(int status);
