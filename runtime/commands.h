// picket's commands. Each takes its own name as argv[0], and gives an exit status, or a negative
// errno once it has logged the cause.
#pragma once

long command_do(int argc, char **argv);
long command_filters(int argc, char **argv);
