// --profile: how often each syscall reached the Sentry, and how long it took there.
#pragma once

#include "base/compiler.h"

struct task;

// Call it before the first task starts.
void profile_enable(void);
bool profile_is_enabled(void);
// Serves the call, and counts it.
long profile_serve(struct task *t, long nr, const uint64_t *arguments);
// Logs the table, if there is one.
void profile_log(void);
