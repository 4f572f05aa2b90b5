// Host paths that the user gives to flags. An earlier guest may have left symlinks on the way, and
// one that is running may swap them in. So a path is resolved once, its symlinks are judged, and
// the result is only ever opened in a way that follows none.
#pragma once

#include "base/compiler.h"

// A guest may have written this directory, so a symlink in it is not followed out of it. The
// working directory is one from the start. Both take a path without symlinks, and keep it.
void given_paths_distrust(const char *directory);
// No such symlink is followed into a hidden path, or to a home or the dot names in it.
void given_paths_keep_out_of(const char *path, bool is_home);

// These log the cause of a failure.

// As resolve_path, but refuses a symlink that leads where the user did not ask to go.
MUST_USE long given_path_resolve(const char *flag, const char *path, char **real);
// Refuses a path that is not there, if it looks like something that the user expected a shell or
// Docker to interpret.
MUST_USE long given_path_check_new(const char *flag, const char *path);
// Opens a file to append to, which is made if need be. `flags` is O_TRUNC or 0. Gives the
// descriptor.
MUST_USE long given_path_open_output(const char *flag, const char *path, int flags);

// Like realpath, but the last components need not exist. Logs nothing.
MUST_USE long resolve_path(const char *path, char **real);
