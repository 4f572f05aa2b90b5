// Where a repository lies, and the git directories that the gofer cannot know by the name .git.
#pragma once

#include "runtime/do/view.h"

// Those that each of some directories is, or that its .git leads to. Both lists end with NULL.
const char *const *git_directories_of(const char *const *tops);
// Those that a --rw path or the working directory is, or that its .git leads to. Ends with NULL.
const char *const *git_directories_find(const struct view *view);

struct repository {
	const char *top;    // of the working tree; NULL if there is none
	const char *common; // the directory that has the objects
};
// `directory` is absolute, and has no symlinks.
struct repository git_repository_holding(const char *directory);
