// Saving what a guest changed in its overlays as a layer, which is an OCI changeset. Each of these
// logs the cause of a failure.
#pragma once

#include "base/journal.h"
#include "fs/vfs/path.h"
#include "sentry/layer/transfer.h"

// The overlays of a mount namespace, and where they were mounted.
struct overlays {
	struct list list;
};

// From now on, changes to them count. It keeps them for as long as the Sentry runs.
MUST_USE long overlays_watch(struct overlays *overlays, struct fs_context *fs);
// How many files were written, made or removed below a directory, whose path is absolute.
MUST_USE long overlays_count_changes(const struct overlays *overlays, const char *directory);
// Notes each change in that origin's journal, as JOURNAL_BEFORE or JOURNAL_AFTER.
void overlays_note(const struct overlays *overlays, uint32_t origin, enum journal_kind kind);
// Notes each change in the journal, and writes it to `archive` unless that is HOSTFD_NONE.
MUST_USE long overlays_save(const struct overlays *overlays, struct cred *cred, hostfd archive);

// Takes a transfer of bases to set and of paths to ask about, and answers with the bases and the
// changes there, those of earlier runs included. A failure is only told in the answer.
void overlays_send_changes(const struct overlays *overlays, struct cred *cred,
			   enum changes_request request, hostfd stream);
