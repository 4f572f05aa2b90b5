// The Sentry's seccomp allowlist: its modules' rules, merged.
#pragma once

#include "platform/start.h"

enum { SENTRY_RULE_LISTS_MAX = 16 };

struct rule_lists {
	const struct filter_rule *lists[SENTRY_RULE_LISTS_MAX]; // ends with NULL
};

struct rule_lists sentry_rule_lists(enum platform_kind platform);
MUST_USE long sentry_filter_compile(enum platform_kind platform, struct filter_program *out);

const char *host_syscall_name(int nr);

// Call it with one thread. From then on, any other host call ends the sandbox with a message.
MUST_USE long sentry_filter_install(const struct filter_program *program);
