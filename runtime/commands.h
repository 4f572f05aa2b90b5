// The commands that describe picket and its host. Each takes its own name as argv[0], and gives an
// exit status, or a negative errno once it has logged the cause.
#pragma once

long command_doctor(int argc, char **argv);
long command_filters(int argc, char **argv);
long command_syscalls(int argc, char **argv);
