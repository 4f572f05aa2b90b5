// --report: what the program did, as JSON. All that can fail logs the cause.
#pragma once

#include "runtime/core/stand_in.h"
#include "runtime/do/caps.h"

enum { EXIT_TIMED_OUT = 124 };

struct report {
	const char *path;
	hostfd file, gofer_journal, sentry_journal;
};

// How the run ended, and what the launcher measured.
struct outcome {
	int status;
	const char *reason;
	int signal; // 0 unless one ended the command
	int error;  // execve's negative errno, if the command did not start; else 0
	int64_t wall_ns, sandbox_cpu_ns;
	int64_t most_held, most_cache; // of all the samples of its memory
	int64_t cgroup_high_water;     // 0 if there is none
	bool was_debriefed;
};

// As far as the process's own end tells it.
struct outcome stand_in_outcome(const struct stand_in *stand_in);
bool stand_in_failed_to_start(const struct stand_in *stand_in);
// As a report's `exit`.
json_object *outcome_describe(const struct outcome *outcome);

// Opens the file before the guest runs, so that the guest has no say in where it is.
MUST_USE long report_begin(const char *path, struct report *out);
// Once the command has ended. Gives the status to exit with.
int report_finish(const struct report *report, char *const *argv, const struct caps *caps,
		  const struct outcome *outcome);
