// A tether is the socket between a guest process that the runtime started and its stand-in, the
// host process that takes its signals and carries its exit status.
#pragma once

#include <unistd.h>

#include "base/host.h"

enum tether_kind {
	// To the Sentry. `value` is a signal.
	TETHER_SIGNAL,
	TETHER_SIGNAL_JOB, // for the foreground job, as from a terminal

	// To the stand-in.
	TETHER_EXECUTED, // execve's result
	TETHER_EXITED,	 // the wait status
};

struct tether_message {
	uint32_t kind;
	int32_t value;
};

// The other end may be gone, which the reader finds out.
static inline void tether_send(hostfd tether, enum tether_kind kind, int value)
{
	struct tether_message message = { kind, value };
	IGNORE(TEMP_FAILURE_RETRY(write(tether.raw, &message, sizeof message)));
}

// -EAGAIN if there is none yet, -EPIPE once the other end has gone.
MUST_USE static inline long tether_receive(hostfd tether, struct tether_message *out)
{
	long len = HOST(read(tether.raw, out, sizeof *out));
	if (len == -ECONNRESET) // it left ours unread, which does not undo what it sent
		len = HOST(read(tether.raw, out, sizeof *out));
	return len == sizeof *out ? 0 : len == -EAGAIN ? len : -EPIPE;
}
