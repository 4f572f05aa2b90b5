// The prctl options that concern capabilities.
#pragma once

#include "base/compiler.h"

struct task;

// `args` are the four after the option. -EINVAL for an option that is not about capabilities.
MUST_USE long capabilities_prctl(struct task *t, int option, const uint64_t *args);
