// One change, in the form that `git apply` takes. All that is written is visible text (visible.h):
// a file whose changed lines are not comes as a binary patch, after those lines as a comment.
#pragma once

#include "runtime/changes/changeset.h"
#include "runtime/changes/line_diff.h"

enum { PATCHED_BYTES_MAX = 1 << 30 }; // for each side of a file

struct patch {
	FILE *out;
	bool is_for_reading; // so the data of a binary patch is left out
	// Of the change that was written last.
	struct line_counts lines;
	bool is_binary;
};

// Logs the cause of a failure.
MUST_USE long patch_put(struct patch *patch, const struct change *change);
