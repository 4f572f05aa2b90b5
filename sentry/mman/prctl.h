// The options of prctl that concern the address space.
#pragma once

#include "sentry/task/task.h"

// `args` are the four after the option.
MUST_USE long memory_prctl(struct task *t, int option, const uint64_t *args);
