// The stand-in: the host process that takes signals for a guest process, and exits as it does.
#pragma once

#include "runtime/core/job.h"
#include "runtime/core/sandbox.h"

struct stand_in {
	const char *program; // for messages; NULL if the caller explains a failed exec
	struct sandbox sandbox;
	hostfd signals;
	// It serves a container engine, not a shell: it never stops itself, and if the sandbox
	// breaks it exits as if the process had been killed.
	bool for_engine;
	hostfd control; // optional: a listening socket, whose callers become RPC sockets
	hostfd changes; // is watched if there is a `take_changes`
	void (*take_changes)(struct stand_in *stand_in);
	void (*child_changed)(struct stand_in *stand_in); // optional: for each SIGCHLD
	hostfd callers;					  // is watched if there is a `take_callers`
	void (*take_callers)(struct stand_in *stand_in);
	void (*take_signal)(int signal);	   // optional: gets those that would be passed on
	struct job job;				   // unless `for_engine`
	bool has_ended, has_exited;		   // the second only if the sandbox was whole
	bool request_failed;			   // after which the Sentry answers no other
	bool has_executed, timed_out, host_killed; // as the Sentry has said
	int status, wait_status, exec_result;
	int count; // from the last RPC_COUNTED
};

// Holds back signals from now on, so that none is lost while the sandbox starts.
MUST_USE long stand_in_init(struct stand_in *stand_in, const char *program, bool for_engine);
// Waits until the Sentry has done all that was asked. If it failed, the cause has been logged.
MUST_USE long stand_in_sync(struct stand_in *stand_in);
// The second half of that, for a caller that has sent RPC_SYNC. It may be called again after
// -ETIMEDOUT, which is not logged.
MUST_USE long stand_in_await(struct stand_in *stand_in, int milliseconds);
// For a process that is disowned: waits for `exec_result`.
MUST_USE long stand_in_await_exec(struct stand_in *stand_in);
// Passes signals on until the process or the sandbox ends, and gives the status to exit with.
int stand_in_wait(struct stand_in *stand_in);
// Makes that return, as if the sandbox had broken.
void stand_in_end_broken(struct stand_in *stand_in);
