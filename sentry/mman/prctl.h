// The options of prctl that concern the address space.
#pragma once

#include "sentry/task/task.h"

enum { ABI_PR_SET_MDWE = 65, ABI_PR_GET_MDWE };

// `args` are the four after the option.
MUST_USE long memory_prctl(struct task *t, int option, const uint64_t *args);
