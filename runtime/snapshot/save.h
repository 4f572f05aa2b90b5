// Saving a running sandbox. Each function logs the cause of a failure.
//
// A snapshot is written in a hidden directory beside its place, and renamed once it is whole and on
// the disk. So a failure, a signal or a power cut leaves no half of one under its name.
#pragma once

#include "runtime/core/state.h"

struct save_request {
	const char *path; // must not exist, or be an empty directory
	bool ends_sandbox;
	bool is_passing; // it is removed again at once, so it need not reach the disk
	bool for_engine; // it has the file that Podman looks for, and replaces one that has
	bool is_paused;	 // the caller has thawed its cgroup, and a sandbox that stays is frozen
			 // again
};
MUST_USE long snapshot_save(const struct state *state, const struct save_request *request);
// Notes the snapshot with which the sandbox's next may share files.
void snapshot_note_last(const struct state *state, const char *path);
// Of a directory that holds only files.
void snapshot_remove(const char *path);
