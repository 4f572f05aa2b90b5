// Applying archives to a draft. This is the part of unpacking that runs in the unpacker.
#pragma once

#include "runtime/unpack/draft.h"
#include "runtime/unpack/unpack.h"

// In order. Logs the cause of a failure.
MUST_USE long archives_apply(const struct archive *archives, size_t count, struct draft *draft);
