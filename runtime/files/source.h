// Where the changes for `diff` and `apply` come from: a sandbox that runs, a --state directory or a
// layer. All that can fail logs the cause.
#pragma once

#include "runtime/changes/changeset.h"
#include "runtime/core/sandbox.h"
#include "runtime/core/state.h"
#include "runtime/do/view.h"

struct change_source {
	struct view view; // the caller adds its flags, which are for a directory
	// A directory's is started here, with no process. A layer has no RPC socket.
	struct sandbox sandbox;
};

// A new RPC socket to a named sandbox that can answer.
MUST_USE long sandbox_reach(const char *name, struct state *state, hostfd *out);

// Fills the changeset, with what `paths` select. Call source_close after a failure too.
MUST_USE long source_read(struct change_source *source, const char *operand, char **paths,
			  enum changes_request request, struct changeset *set);
void source_close(struct change_source *source);
