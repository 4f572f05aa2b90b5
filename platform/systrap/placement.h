// Where a stub and its Sentry thread run, and whether they spin for each other.
//
// Theory of operation
//
// The two never work at once, so the pair needs one CPU. There a crossing is two context switches.
// With a second CPU both can spin, and a crossing costs under a microsecond. The worst is to sleep
// on two CPUs, which costs two interrupts, and that is what the host picks whenever one is idle.
//
// So there is one rule. A pair spins, on two CPUs, while the host has a CPU to spare and the pair
// crosses often enough to repay it. Otherwise it sleeps, on one CPU.
//
// The host has a CPU to spare if all its runnable threads, these two included, are no more than the
// CPUs that the sandbox may keep busy. That counts other sandboxes as it does our own threads, and
// errs on the safe side under a quota or a cpuset. The count comes from /proc/loadavg, which a pair
// reads now and then. To stop spinning and to begin again each move a thread, and the gofer after
// it. So a pair does not stop for one slow call, or for a thread of the host's that passes by.
//
// A pair that should sleep but is found on two CPUs is pinned to one. The pin lasts a few
// milliseconds, so that the host can still balance its load. A stub that the guest has bound to
// some CPUs is never moved, so there the Sentry thread follows.
#pragma once

#include "platform/stub/slot.h"

struct guest_thread;

struct placement {
	int64_t passed_at;   // when the stub last got the slot
	int64_t decided_at;  // when the rule was last applied
	unsigned trips;	     // since then
	int spare_cpus;	     // as of then; negative if threads were waiting for one
	int patience;	     // 0 unless the pair should spin
	bool is_together;    // at the end of the last round trip
	uint16_t shared_cpu; // where they last were
	int64_t pinned_at;   // or 0
};

// `cpus` is how many the sandbox may keep busy.
void placement_init(int cpus);

// These two go with each round trip, and may move the caller. The stub has just been woken:
void placement_after_pass(struct guest_thread *thread);
// The stub has given the slot back:
void placement_after_return(struct guest_thread *thread);

// When a Sentry thread that is waiting must call placement_unpin, or NEVER.
int64_t placement_deadline(const struct placement *placement);
void placement_unpin(struct guest_thread *thread);

// For how many cycles of the time-stamp counter, which runs at 2 to 4 GHz, each side may spin.
static inline uint32_t placement_spin_cycles(const struct placement *placement)
{
	enum { SPIN_CYCLES = 250000 }; // a few times what it takes to wake an idle CPU
	return placement->patience && !placement->is_together ? SPIN_CYCLES : 0;
}

// A stub spins so much longer, unless its call blocks. A change to a host file often takes that
// long, and if the stub slept, the host would deal it, its Sentry thread and the gofer out anew.
enum { STUB_SPIN_FACTOR = 5 };

// Whether the Sentry thread may spin while its stub sleeps, which takes one CPU fewer.
bool placement_may_spin_alone(const struct placement *placement);
