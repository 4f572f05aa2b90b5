// Starting processes from outside the sandbox.
#pragma once

#include "sentry/task/task.h"

// All is borrowed for the call.
struct launch {
	// A program without a slash is looked for in envp's PATH, as by execvp.
	char *const *argv, *const *envp;
	const char *program; // NULL if it is argv[0]
	struct account *account;
	struct fork_server
		*fork_server; // may be NULL; must outlive all that is charged to the account
	struct container_cgroup *cgroup; // likewise
	syscall_handler *const *handlers;
	struct cred *cred;
	struct fdtable *fds;
	struct fs_context *fs;
	struct namespaces *ns; // it gets the next pid in pid_for_children
	struct rlimit limits[RLIM_NLIMITS];
	struct scheduling scheduling;
	sigbits ignored_signals;
	bool no_new_privs;
	// First makes a pid 1 that runs nothing and reaps orphans, and starts the program as its
	// child, so that signals treat the program as they would outside.
	// With an empty argv there is only that pid 1, which is never started.
	bool under_init;
	struct origin *origin; // may be NULL
	struct launch_observer *observer;
};

// The process leads a new session, or under an init a job in the init's. It does not run until
// process_start.
MUST_USE long process_launch(const struct launch *launch, struct process **out);
// Before process_start: 0, or the errno with which it would fail to open its program.
MUST_USE long process_find_program(struct process *process);
MUST_USE long process_start(struct process *process);
