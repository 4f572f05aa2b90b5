// A base: which lower file a path had when the guest first wrote, removed or moved that file. With
// it, `picket apply` can tell whether the host has changed the file since.
#pragma once

#include "base/compiler.h"

struct base {
	// The lower file's, in nanoseconds, or 0 if there was none. For a directory that was moved,
	// the time of the move, which then stands for all that it held.
	int64_t ctime;
	uint64_t digest; // of what was last applied there, or 0; only the runtime looks at it
	bool is_moved;
};
