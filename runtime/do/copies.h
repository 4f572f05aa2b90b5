// The commands for snapshots. `fork` and `rollback` are `up --from` with another sandbox's flags.
#pragma once

long command_snapshot(int argc, char **argv);
long command_fork(int argc, char **argv);
long command_rollback(int argc, char **argv);
