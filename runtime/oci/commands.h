// The commands of an OCI runtime, as runc has them. Each takes its own name as argv[0], and gives
// an exit status, or a negative errno once it has logged the cause.
#pragma once

long command_checkpoint(int argc, char **argv);
long command_create(int argc, char **argv);
long command_debug(int argc, char **argv);
long command_delete(int argc, char **argv);
long command_events(int argc, char **argv);
long command_exec(int argc, char **argv);
long command_features(int argc, char **argv);
long command_install(int argc, char **argv);
long command_kill(int argc, char **argv);
long command_list(int argc, char **argv);
long command_metrics(int argc, char **argv);
long command_pause(int argc, char **argv);
long command_ps(int argc, char **argv);
long command_restore(int argc, char **argv);
long command_resume(int argc, char **argv);
long command_run(int argc, char **argv);
long command_spec(int argc, char **argv);
long command_start(int argc, char **argv);
long command_state(int argc, char **argv);
long command_update(int argc, char **argv);
