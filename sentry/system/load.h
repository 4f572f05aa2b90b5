// What a task's container uses. It is worked out when asked for, so that idling costs nothing.
#pragma once

#include "base/gofer_protocol.h"
#include "sentry/task/cgroup.h"

struct mm;

struct activity {
	size_t tasks, running;
	uint64_t forks;
	uint64_t loads[LOAD_AVERAGES]; // over 1, 5 and 15 minutes, in fixed point
};
struct activity activity_measure(const struct task *t);
// Of all its tasks that ever ran.
struct usage usage_measure(const struct task *t);

// As the host counts it for the stub; zero if that has gone. Asks the gofer.
struct gofer_resident resident_of(struct mm *mm);

// Brings the peak in the calling task's usage up to date, if it has had time to change.
void usage_note_peak(struct task *t);
// Before the task leaves its address space. Asking would slow short-lived programs, so their peak
// goes unrecorded.
void usage_note_last_peak(struct task *t);

struct memory_use memory_measure(const struct task *t);

struct rusage usage_to_rusage(struct usage usage);
