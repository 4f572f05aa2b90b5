// The git directories under --rw that the gofer cannot know by the name .git.
#pragma once

#include "runtime/do/view.h"

// Those that each of some directories is, or that its .git leads to. Both lists end with NULL.
const char *const *git_directories_of(const char *const *tops);
// Those that a --rw path or the working directory is, or that its .git leads to. Ends with NULL.
const char *const *git_directories_find(const struct view *view);
