// Names on filesystems that ignore letter case. Each has rules of its own, so these err on the side
// of taking two names for one.
#pragma once

#include "base/compiler.h"

// Whether some filesystem might take them for the same name.
bool names_may_match(const char *a, size_t a_len, const char *b, size_t b_len);
// The same for any two names that may match.
uint64_t name_loose_hash(const char *name, size_t len, uint64_t salt);
