// Repositories that the guest has made in this run. The host's git obeys their configuration like
// any other, even unasked if they lie in another's work tree. So the guest never writes the file:
// we copy to it, from git's lock file, settings that run nothing.
#pragma once

#include "gofer/target.h"

// Where the copy lies until it is whole.
#define CHECKED_CONFIG "config.checked"

// Each takes the .git directory.
void repository_note_new(const struct target *directory);
bool repository_is_new(struct target *directory);

// Serve a rename of config.lock to config, and a removal of config. -EROFS if that is not allowed.
MUST_USE long repository_install_config(const struct gofer_request *request);
MUST_USE long repository_remove_config(const struct gofer_request *request);
