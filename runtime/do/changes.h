// The launcher's part in showing and applying changes. All that can fail logs the cause.
#pragma once

#include "runtime/changes/changeset.h"
#include "runtime/do/options.h"

// The working directory and the --cow paths, after view_finish. All of it is wanted.
struct scope scope_of_view(struct view *view);

// For --review. The first needs the Sentry, and gives 1 if there is anything to ask about. The
// second must wait until that has gone, since it holds the terminal too.
MUST_USE long review_prepare(hostfd rpc, struct do_options *options, struct changeset *set);
MUST_USE long review_conclude(struct changeset *set, hostfd signals);
