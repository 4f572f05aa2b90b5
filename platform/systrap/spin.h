// When the two sides of a slot may spin for each other.
//
// Theory of operation
//
// A crossing costs well under a microsecond if both sides spin, and several if either sleeps. But a
// guest thread and its Sentry thread need only one CPU between them, since one always waits for the
// other, and spinning takes a second. So a side spins only while all of these hold:
//
// - The sandbox has fewer running threads than its CPUs and quota allow. Threads report when they
//   sleep in a syscall. Those that wait in their stub or inside a filesystem are counted now and
//   then.
// - The peer last ran on another CPU, or has only just been woken (spinning_may_pay).
// - The host does not keep waking both on one CPU, as it does when no other is idle
//   (placement_is_shared).
// - The spin is shorter than SENTRY_SPIN_CYCLES or STUB_SPIN_CYCLES. The Sentry does not begin one
//   if the guest has computed for longer than that several times in a row.
// - Spinning is not suspended. That happens when the host turns out to have other work for the CPUs
//   (spin_note_delay), and while a stream is copied through a busy-polled link (spin_make_way).
//
// A syscall that must block follows a similar rule before it sleeps: see task_sleep in the Sentry.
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
// Records how long a side took to notice that it owned the slot. A long delay means that the host
// has other work for the CPUs, and that spinning has used up our share. A short one may be
// negative.
void spin_note_delay(int32_t cycles);
