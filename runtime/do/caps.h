// --memory, --cpus, --pids and --timeout. A cgroup enforces the first two where the caller may make
// one, the Sentry counts tasks, and the watchdog does the rest.
#pragma once

#include <sched.h>

#include "runtime/cgroup/cgroup.h"
#include "runtime/support/field.h"
#include "runtime/support/json.h"
#include "sentry/machine.h"

enum { CPU_PERIOD_US = 100000, DEFAULT_TASKS = 8192 };

// Each is 0 if its flag was not given.
struct caps {
	int64_t memory, tasks, timeout;
	double cpus;
	const char *memory_text, *timeout_text; // as the user wrote them

	struct cgroup cgroup; // for the Sentry and its stubs; it may have no directory
	const char *scope;    // the unit that holds it, if only systemd may move a process there
	pid_t cleaner;	      // removes it if we are killed; 0 if there is none
	bool memory_is_sampled;
	struct limits limits; // what the guest is to see
};

// Makes the cgroup, and works out `limits`. Logs the cause of a failure.
MUST_USE long caps_prepare(struct caps *caps);
// While the sandbox runs. In `changes`, 0 keeps a cap and -1 lifts it. Gives whether the CPUs have
// no cgroup, so that the caller must move the processes. Logs the cause of a failure.
MUST_USE long caps_change(struct caps *caps, const struct caps *changes);
// `count` of the caller's CPUs, or all for 0. Logs the cause of a failure.
MUST_USE long caps_choose_cpus(double count, cpu_set_t *out);
// Whether the host has killed a process of the cgroup for its memory.
bool caps_memory_was_passed(const struct caps *caps);
// Once the guest is killed: gives the Sentry the memory and the CPU time to save what it left.
void caps_relax(const struct caps *caps);
// As a report's `limits`.
json_object *caps_describe(const struct caps *caps);
// Only what that tells.
struct caps caps_read(struct field limits);
void caps_release(struct caps *caps);

// Whether a cap on memory or on CPU time could have a cgroup.
bool caps_have_cgroup(enum controller controller);
// How to come by one, after a failure to.
extern const char *cgroup_remedy;
