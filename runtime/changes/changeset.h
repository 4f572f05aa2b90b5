// How the host's files differ from what a sandbox has made of them.
//
// Theory of operation
//
// A sandbox sends the files that it has written, the names that it has removed, and the bases
// (fs/overlay/base.h). It sends no old contents: those are read from the host, so the diff is true
// whatever the sandbox says. A directory that was removed or made anew stands for the host's files
// in it too, which are found by walking the host's.
//
// A change is a conflict if the host's file is not its base. An apply gives each path a new base,
// with a digest of the contents, so the sandbox can go on and be applied again.
//
// Trust: a sandbox that lies about a base can only hide a conflict, and the diff still shows what
//        would be lost. Each path that it names is mapped through the scope, or dropped.
#pragma once

#include "runtime/changes/received.h"
#include "runtime/changes/scope.h"

struct change {
	const char *sandbox_path, *path,
		*name;	  // the second is the host's, and the third for people
	struct stat old;  // with a mode of 0 if the host has no such file
	mode_t mode;	  // the new one, or 0
	const char *data; // the new contents or target
	size_t size;
	bool is_conflict;
	bool is_made; // the host has it already, so only its base is to be set
};

// It starts zeroed but for the scope, and lasts as long as the process.
struct changeset {
	struct scope scope;
	struct received received;
	struct change *changes; // in the order of their paths, with those that are made last
	size_t count, count_with_made, capacity;
	size_t conflicts, left_to_git, left_hidden;
};

// Once `received` is filled. Logs the cause of a failure.
MUST_USE long changeset_compare(struct changeset *set);
// Says what is in conflict, and what was left out.
void changeset_warn(const struct changeset *set);
// Of all that an apply would do, in hexadecimal.
const char *changeset_digest(const struct changeset *set);
