// kernel.core_pattern, which names core files.
#pragma once

#include "base/snapshot.h"
#include "sentry/task/task.h"

struct core_pattern {
	char text[128];
};

struct core_pattern core_pattern_get(void);
// Takes the first line. -EINVAL for a pipe or a socket.
MUST_USE long core_pattern_set(const char *text);
MUST_USE long core_pattern_snapshot(struct snapshot *s);
// The name for the calling task's core, which may be empty.
void core_pattern_expand(struct task *t, int signal, struct text *out);
