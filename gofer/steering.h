// What the launcher asks of a gofer that runs. It has a socket of its own for that, which never
// reaches the Sentry. Each request is answered with an int32_t: 0, or a negative errno.
#pragma once

#include "base/host.h"

enum steering_kind {
	STEERING_WATCH,	  // with a journal for the origin `value`
	STEERING_UNWATCH, // the end of that
	STEERING_RULES,	  // with /etc/hosts; `value` is --net, and the text is for --allow-net
};

enum { STEERING_TEXT_MAX = 65536 };

// In the launcher. Borrows `passed`, which may be HOSTFD_NONE, and waits for the answer.
MUST_USE long steering_ask(hostfd socket, enum steering_kind kind, uint32_t value, const char *text,
			   hostfd passed);
// In the gofer, whose main thread then serves it.
MUST_USE long steering_start(hostfd socket);
