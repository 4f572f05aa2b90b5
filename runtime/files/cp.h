// The host's half of `picket cp`. sentry/boot/cp.h has the other, and the order of the items. All
// that can fail logs the cause.
#pragma once

#include "sentry/layer/transfer.h"

struct cp {
	struct transfer *t;
	const char *sandbox;   // its name
	const char *host_path; // as it was given; "-" for stdin or stdout
	const char *name;      // a slash and the last name of the source, or "" if it has none
	bool makes_parents, writes_git;
	int64_t size_max; // of all that comes out
};

MUST_USE long cp_in(const struct cp *cp);
MUST_USE long cp_out(const struct cp *cp);
// Takes the next item, and fails if that says so.
MUST_USE long cp_take(const struct cp *cp, struct item *out);
