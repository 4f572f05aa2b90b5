// Syscall numbers that only picket-probed answers.
#pragma once

enum {
	PROBE_FAIL_ALLOCATION = 1000, // fails the nth allocation of the caller's next syscall
	PROBE_JITTER, // one lock in n is taken after a nap, until the next pid 1 starts
};
