// `picket exec` in a sandbox of `picket up` or `picket do`: a command that ends as that of `do`
// does. Each function logs the cause of a failure.
#pragma once

#include "runtime/core/stand_in.h"
#include "runtime/do/messages.h"
#include "runtime/do/report.h"

struct execution {
	// The caller sets these, and zeroes the rest.
	const struct state *state;
	struct process_spec *process;
	const char *timeout_text; // of process->timeout, as the user wrote it
	const char *report_path;  // or NULL
	int preserved;		  // as for container_launch
	hostfd link;		  // as in exec_server.h; else 0
	bool is_detached;	  // so it is no job of the caller's shell

	struct stand_in stand_in;
	struct messages messages;
	struct report report;
	hostfd launcher; // which keeps the gofer's journal, for a report
	int64_t started_at, sandbox_cpu_before;
	struct outcome outcome; // once it has ended
};

// Asks for the process on the caller's stdio, and does not wait.
MUST_USE long execution_start(struct execution *execution);
// Stands in for it, and gives the status to exit with.
int execution_finish(struct execution *execution);

// Starts a process on /dev/null that needs no stand-in. Gives 0, or the status to exit with.
MUST_USE long execution_start_disowned(const struct state *state, struct process_spec *process);
// Gives a descriptor.
MUST_USE long open_null(void);
