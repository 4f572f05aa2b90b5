// What `create` and `exec` share: a stand-in that is forked from the command, and gets its stdio.
// All that can fail logs the cause.
#pragma once

#include "runtime/core/stand_in.h"
#include "runtime/core/state.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/process.h"

struct attachment {
	const char *console_socket, *pid_file; // each may be NULL
	bool detached;			       // the stand-in outlives the command
	int preserved;		      // how many descriptors from 3 up the process gets too
	hostfd ready, callers_stderr; // in the stand-in
};

// The flags that `create` and `exec` both take. A command numbers its own from
// FLAG_AFTER_ATTACHMENT.
enum { FLAG_CONSOLE_SOCKET = FLAG_OWN, FLAG_PID_FILE, FLAG_PRESERVE_FDS, FLAG_AFTER_ATTACHMENT };
// clang-format off
#define ATTACHMENT_FLAGS \
	{ "detach", no_argument, NULL, 'd' }, \
	{ "console-socket", required_argument, NULL, FLAG_CONSOLE_SOCKET }, \
	{ "pid-file", required_argument, NULL, FLAG_PID_FILE }, \
	{ "preserve-fds", required_argument, NULL, FLAG_PRESERVE_FDS }
// clang-format on
// Ignores any other flag.
void attachment_take_flag(struct attachment *attachment, int flag);
// Ends the command if the flags do not fit the process.
void attachment_check(const struct attachment *attachment, const struct oci_process *process);

// Forks, and gives 0 in the stand-in, whose descriptors 0 to 2 are then the process's, and which
// keeps `state`. In the command, waits for attachment_ready and gives the stand-in's pid.
MUST_USE long attachment_fork(struct attachment *attachment, const struct oci_process *process,
			      const struct state *state);
// In the stand-in: lets the command return, and lets go of the command's stderr.
MUST_USE long attachment_ready(struct attachment *attachment);

// In the command.
MUST_USE long attachment_write_pid(const struct attachment *attachment, pid_t stand_in);
// Passes signals on to the stand-in, and gives its exit status.
int attachment_wait(const struct attachment *attachment, pid_t stand_in);
