// Filling a new tmpfs with what it covers, for the mount option tmpcopyup.
#pragma once

#include "fs/vfs/path.h"

// Copies directories, regular files and symlinks with their owners, modes and times. `context` says
// who does it, and has a umask of 0.
MUST_USE long tree_copy(const struct pathname *context, const struct path *from,
			const struct path *to);
// Adds `path`, a slash, the name and a NUL for each file of an open directory.
MUST_USE long directory_enqueue(struct file *directory, const char *path, struct text *queue);
