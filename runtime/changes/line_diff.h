// The hunks of a unified diff. diff(1) chooses which lines have changed. It is given only their
// hashes, so it parses nothing of a guest's, and its answer is checked against the true lines.
#pragma once

#include <stdio.h>

#include "base/cursor.h"

// For each side. Past the second, not counting a common start and end, all lines have changed.
enum { TEXT_BYTES_MAX = 64 << 20, COMPARED_LINES_MAX = 200000 };

struct line_counts {
	size_t added, removed;
};

// Logs the cause of a failure.
MUST_USE long line_diff(struct cursor before, struct cursor after, FILE *out,
			struct line_counts *counts);
