// Why a command did not start or may not work, and which flag would let it.
#pragma once

#include "runtime/do/options.h"

// `result` is execve's.
void explain_exec_failure(struct do_options *options, const char *program, long result);
// The hints for programs that will not find what they would on the host, in sentry/task/hints.h.
void explain_in_hints(struct do_options *options, struct container_spec *container);
// For --cwd: fails with a message if the host has that directory, and the sandbox will not.
MUST_USE long explain_hidden_directory(struct do_options *options, const char *path);
// Says so if the program starts in a home that it cannot see.
void explain_withheld_home(struct do_options *options);
