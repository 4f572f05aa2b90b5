// Busy polling: tasks fetch a busy link's frames themselves, because waking a thread for each batch
// would cost more. A task's thread starts to poll when it is about to sleep in a syscall. From then
// on it also polls between syscalls, until it waits where it cannot.
#pragma once

#include "base/compiler.h"

struct busy_poll_source {
	// Both run with no lock held, perhaps just after a withdrawal.
	void (*serve)(struct busy_poll_source *source);
	void (*abandon)(
		struct busy_poll_source *source); // a thread that polled it is going to sleep
	_Atomic int64_t due;
};

// There is room for one source, which must never be freed. Gives whether it is this one.
bool busy_poll_offer(struct busy_poll_source *source);
void busy_poll_withdraw(struct busy_poll_source *source);

// Polls once, and makes the caller a polling thread. False if there is no source.
bool busy_poll_serve(void);
// Whether the caller is a polling thread, and there is a source.
bool busy_poll_is_active(void);
// Gives the same, and polls if it is time to.
bool busy_poll_serve_if_due(void);
// The caller is going to sleep, and will poll again when it wakes.
void busy_poll_pause(void);
// The caller is no longer a polling thread.
void busy_poll_stop(void);
