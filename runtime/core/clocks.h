// A sandbox that is restored goes on from the clocks that it was saved with. The host keeps the
// difference, in a time namespace that holds the Sentry and its stubs, so its own vDSO applies it.
#pragma once

#include "base/compiler.h"

// CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW and CLOCK_BOOTTIME. All zero for a new sandbox.
struct sandbox_clocks {
	int64_t monotonic, raw, boottime;
};

// In the Sentry, while it has one thread, its capabilities and a /proc. Logs the cause of a
// failure.
MUST_USE long sandbox_clocks_enter(struct sandbox_clocks clocks);
