// The commands that move files into and out of a sandbox. Each takes its own name as argv[0], and
// gives an exit status, or a negative errno once it has logged the cause.
#pragma once

long command_apply(int argc, char **argv);
long command_cp(int argc, char **argv);
long command_diff(int argc, char **argv);
