// When the two sides of a slot may spin for each other. A guest thread and its Sentry thread take
// turns, so they count as one; spinning takes a second CPU, and is allowed only if one is spare.
#pragma once

#include "base/compiler.h"

// In cycles of the time-stamp counter, which runs at 2 to 4 GHz.
enum { SENTRY_SPIN_CYCLES = 600000, STUB_SPIN_CYCLES = 400000 };

void spin_init(int cpus);
// Counts the guest threads that are not asleep in the Sentry.
void spin_count_awake(int change);

// Claims a spare CPU, if there is one.
bool spin_begin(uint64_t now);
// False once guest threads need that CPU.
bool spin_may_go_on(void);
void spin_end(void);
// Negative if threads are waiting for one, or if there is only one.
int spin_spare_cpus(void);
bool spin_guests_fill_cpus(void);
// True if guest threads, or the host's other work, keep every CPU busy.
bool spin_cpus_are_full(uint64_t now);
// Stops all spinning for a moment, unless that would still leave a CPU free.
void spin_make_way(void);
// How long either side took to notice its turn. A long delay means that the host has other work
// for the CPUs, and that spinning has used up our share of them. A short one may be negative.
void spin_note_delay(int32_t cycles);
