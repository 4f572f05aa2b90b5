// A terminal of the host's, on a process's stdio, as a terminal of the guest's.
#pragma once

#include "sentry/tty/tty.h"

struct host_terminal_spec {
	const struct pathname *context; // where to find /dev/pts, and who will own the name
	struct file **stdio;		// references to host files
	size_t stdio_count;
	// Called once, before the guest first changes the terminal's modes.
	void (*before_change)(void *argument);
	void *argument;
};

// Replaces the files that are the first terminal among them. Gives NULL in *out if none is, or if
// there is no devpts to name it in. The terminal lasts until host_terminal_end.
MUST_USE long host_terminal_adopt(const struct host_terminal_spec *spec, struct tty **out);
// Makes it the controlling terminal of a new session, with `process` in the foreground.
void host_terminal_control(struct tty *tty, struct process *process);
// While the host has given it to another job, the whole guest is in the background.
void host_terminal_withhold(struct tty *tty, bool withheld);
// Passes on a signal that the host's terminal sent. False if it has no foreground job.
bool host_terminal_signal(struct tty *tty, int signal);
// Hangs it up and lets it go.
void host_terminal_end(struct tty *tty);
