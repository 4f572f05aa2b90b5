// The changes that a layer holds. The unpacker turns them into a transfer.
#pragma once

#include "runtime/changes/changeset.h"
#include "runtime/unpack/unpack.h"

// Fills set->received. `bases` may be HOSTFD_NONE. Logs the cause of a failure.
MUST_USE long changes_read_layer(const struct archive *archive, hostfd bases,
				 struct changeset *set);
