// A terminal of the host's, on a process's stdio, as a terminal of the guest's.
#pragma once

#include "base/host.h"
#include "sentry/tty/tty.h"

// Finds the first terminal among descriptors 0 to 2, which are host files, and reopens those that
// are it under a name in /dev/pts. `context` says where that is and who owns the name. Leaves *out
// alone if there is no terminal, or no devpts.
MUST_USE long host_terminal_adopt(const struct pathname *context, struct fdtable *fds,
				  struct host_file *rpc, struct tty **out);
// Makes it the controlling terminal of a new session, with `process` in the foreground.
void host_terminal_control(struct tty *tty, struct process *process);
// While the host has given it to another job, the whole guest is in the background.
void host_terminal_withhold(struct tty *tty, bool withheld);
// Passes on the signal of a key or a resize. False for any other, or without a foreground job.
bool host_terminal_signal(struct tty *tty, int signal);
// Hangs it up for good.
void host_terminal_unplug(struct tty *tty);
void host_terminal_put(struct tty *tty);
