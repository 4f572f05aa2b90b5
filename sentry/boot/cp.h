// The Sentry's half of `picket cp`.
//
// The runtime's transfer begins with an ITEM_FILE that holds the spec of a process, whose rights,
// directory and umask the copy has. An ITEM_REQUEST then has the path in the sandbox. To copy in,
// another has the name to take if that path is a directory, and the files follow. Their paths are
// below the first one's, which is "". The answer ends with ITEM_END or ITEM_FAILED.
#pragma once

#include "sentry/boot/container.h"
#include "sentry/layer/transfer.h"

void cp_serve(struct container *container, enum cp_direction direction, hostfd stream);
