// Where on the host a sandbox's writes are held. The files there have no names, so all of a user's
// sandboxes share one private directory, which stays empty. It is all that their gofers can reach.
#pragma once

#include "base/compiler.h"

// Finds or makes that directory in `parent`, which `flag` gave. Logs the cause of a failure.
MUST_USE long disk_directory_in(const char *flag, const char *parent, const char **out);
// The same in the first of the usual places that will do. NULL if none will.
const char *disk_directory_default(void);

#define NO_DISK_DIRECTORY "none of /var/tmp, ~/.cache and /tmp is a disk that can hold programs"
