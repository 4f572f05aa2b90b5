// A busy source of events, which tasks serve themselves because waking a thread for it would cost
// more. A task's thread takes up that duty when it runs out of work, and from then on also serves
// the source between syscalls, until it waits where it cannot.
#pragma once

#include "base/compiler.h"

struct polled_source {
	// Both run with no lock held, perhaps just after a withdrawal.
	void (*serve)(struct polled_source *source);
	void (*abandon)(struct polled_source *source); // a thread that served it is going to sleep
	_Atomic int64_t due;
};

// There is room for one source, which must never be freed. Gives whether it is this one.
bool polling_offer(struct polled_source *source);
void polling_withdraw(struct polled_source *source);

// Takes up the duty. False if there is no source.
bool polling_serve(void);
// Whether the caller has the duty, and a source to serve.
bool polling_is_duty(void);
// Gives whether the caller has a source to serve, now or later.
bool polling_serve_if_due(void);
// The caller is going to sleep, and will still have the duty when it wakes.
void polling_abandon(void);
void polling_resign(void);
