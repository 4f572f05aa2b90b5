// The extended attributes that the gofer reads for itself. `name` is "" for `at` itself.
#pragma once

#include "gofer/target.h"

// Gives "" if there is none, or it does not fit.
void xattr_read_text(hostfd at, const char *name, const char *attribute, char *out, size_t size);
// For gofer_attrs.lacks.
uint8_t xattrs_lacking(const struct statx *status, hostfd at, const char *name);
