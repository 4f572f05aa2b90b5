// `picket do`: one command in a sandbox of its own, as the caller.
#pragma once

#include "runtime/do/heritage.h"

// Takes its own name as argv[0]. Gives an exit status, or a negative errno once it has logged the
// cause.
long command_do(int argc, char **argv);
// The same sandbox, in the background and with no command of its own.
long command_up(int argc, char **argv);
long command_down(int argc, char **argv);
// command_up in a new process. A trial only tells whether the snapshot can be loaded.
long do_start_heir(const struct heritage *heritage, bool is_trial, char **argv);
