// Handles: how a directory stays itself when the host renames it.
//
// Theory of operation
//
// A handle is a number that stands for one directory of the host's, and comes with its attributes.
// A request gives a handle, and the path at which the Sentry last saw that directory. If the path
// now leads elsewhere, we ask the host where the directory has gone, and rewrite the request. To be
// able to ask, we keep a descriptor for each of the directories that were used last.
//
// Trust: nothing is ever opened through a kept descriptor. It only yields a path, which is resolved
//        from the export's root like any other. So a directory that has left the export is lost,
//        and every rule on names, and the journal, see the path that it has now.
#pragma once

#include "gofer/target.h"

// Before the first thread starts. Until then no directory is kept.
void handles_set_up(void);

// Any file has one, though a request takes only a directory's. `name` is "" for `at` itself.
uint64_t handle_of(const struct statx *status, hostfd at, const char *name);
// Keeps a directory of which the Sentry is being told. Does nothing for any other file.
void handle_keep(uint32_t export, const struct statx *status, hostfd at, const char *name);
// For a directory that has been removed: its watchers hear of that only at its last close.
void handle_forget(uint64_t handle);
// The guest watches a directory, so it should hear of a removal soon.
void handles_hurry(void);

// Room for the paths of a rewritten request.
struct found_paths {
	char path[GOFER_PATH_MAX], other[GOFER_PATH_MAX];
};
// Makes the request's paths those of the present, and anchors them (gofer/target.h). -ENOENT if one
// of its directories cannot be found.
MUST_USE long handles_find(struct gofer_request *request, struct found_paths *room);
