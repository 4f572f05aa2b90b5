// The paths that were hidden from the runs of a --state or --keep directory. It lists them itself,
// so that `diff` and `apply` leave them alone without being told again.
//
// Trust: the list may come from anyone. It can only hide more.
#pragma once

#include "runtime/do/view.h"

#define HIDDEN_LIST "hidden-v1"

// Both log the cause of a failure. `directory` has been resolved, and need not have a list.

// Adds the view's hidden paths to the list. The caller has locked the directory.
MUST_USE long hidden_list_extend(const char *directory, const struct view *view);
// Hides what the list has, but for a path that the view shows by name.
MUST_USE long hidden_list_apply(const char *directory, struct view *view);
