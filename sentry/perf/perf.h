// perf_event_open, with the software events of a thread. The host's perf plays no part.
//
// Theory of operation
//
// An event is a file. It has a counter in the task that it was opened on, and in each that inherits
// it. A task's counters form its context. Nothing runs while a task is only counted: whoever looks
// at an event, switches it or leaves it first adds what the task's usage has gained since the last
// look. An event for one CPU gets that gain only if the task was last seen there.
//
// To sample, a context sets a timer on its task's CPU clock, which calls the task back to the top
// of its loop. There the task reads its own registers and stack, and writes a record to the event's
// ring. Stubs map memory without telling us at once, so profilers hear of a task's new mappings and
// new name only then, just before the sample that may need them.
//
// Trust:   a ring is shared with the guest. We read only its tail, once for each use.
// Locking: tasks_lock covers every event, counter, context and ring.
// Linux:   as with kernel.perf_event_paranoid at 2, on a machine without hardware counters.
#pragma once

#include "sentry/task/task.h"

enum { PERF_SAMPLE_RATE_MAX = 1000, PERF_FRAMES_MAX = 127, PERF_RING_MAX = 64 << 20 };

// Before the child has a pid, and then once it has.
MUST_USE long perf_inherit_locked(struct task *t, struct task *child, bool is_thread);
void perf_announce_child_locked(struct task *t, struct task *child);

// These are for a task that has a context. Hold no lock.
void perf_sample_if_due(struct task *t);
void perf_exec(struct task *t);
// Once its descriptors have gone, which keeps new counters away.
void perf_exit(struct task *t);

extern const struct snapshot_kind perf_event_kind;
