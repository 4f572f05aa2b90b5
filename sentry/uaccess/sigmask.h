// The signal mask that a syscall such as ppoll takes as an argument.
#pragma once

#include "base/abi.h"

struct task;

// Blocks the guest's set at `mask`, if that is not NULL, for this syscall.
// The old mask comes back by itself, after any handler that interrupted the call has been set up.
MUST_USE long signal_mask_for_call(struct task *t, gaddr mask, size_t size);
