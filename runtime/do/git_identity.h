// The caller's name and address for git, without the rest of a configuration that may hold secrets.
#pragma once

#include "runtime/do/options.h"

// The text for GIT_CONFIG_PATH, or NULL if the sandbox needs none. The view is finished.
const char *git_identity_config(struct do_options *options);
