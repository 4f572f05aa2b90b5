// The requests that a sandbox takes change from build to build. So a command for a sandbox that
// another binary started is run again by that binary, which the host keeps for as long as the
// sandbox lives, even once its file has been replaced.
#pragma once

// Remembers the command line, which getopt will reorder.
void hand_over_prepare(int argc, char **argv);
// For a process whose command line is not its request. It refuses where it would hand over.
void hand_over_forbid(void);
// Returns unless another binary runs that container. The command must have changed nothing yet.
void hand_over(const char *id);
