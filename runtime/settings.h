// The flags that every command takes, before or after its name.
#pragma once

#include <getopt.h>

#include "platform/start.h"

struct settings {
	enum platform_kind platform;
	bool platform_chosen; // so there is no falling back
	bool strace, debug;
};

extern struct settings settings;

// Like getopt_long, but applies the common flags itself, and exits with a message on a bad flag.
// `own` ends with a zeroed entry. Stops at the first operand unless `permute`.
int settings_next_flag(int argc, char **argv, const struct option *own, bool permute);
// Falls back to ptrace, with a line that says why, if the host cannot run systrap.
MUST_USE long settings_resolve_platform(void);

// Logs a mistake on the command line, and exits.
PRINTF(1, 2) _Noreturn void usage_error(const char *format, ...);
