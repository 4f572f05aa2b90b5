// What the attributes of a file say of its extended attributes.
#pragma once

#include "gofer/target.h"

// For gofer_attrs.lacks. `name` is "" for `at` itself.
uint8_t xattrs_lacking(const struct statx *status, hostfd at, const char *name);
