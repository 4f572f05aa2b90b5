// Saving what a guest changed in its overlays as a layer, which is an OCI changeset. Each of these
// logs the cause of a failure.
#pragma once

#include "base/host.h"
#include "fs/vfs/path.h"

// The overlays of a mount namespace, and where they were mounted.
struct overlays {
	struct list list;
};

// From now on, changes to them count. It keeps them for as long as the Sentry runs.
MUST_USE long overlays_watch(struct overlays *overlays, struct fs_context *fs);
// How many files were written, made or removed below a directory, whose path is absolute.
MUST_USE long overlays_count_changes(const struct overlays *overlays, const char *directory);
// Notes each change in the journal, and writes it to `archive` unless that is HOSTFD_NONE.
MUST_USE long overlays_save(const struct overlays *overlays, struct cred *cred, hostfd archive);
