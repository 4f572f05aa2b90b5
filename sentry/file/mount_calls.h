// The types of filesystem that a guest can mount.
#pragma once

#include <stddef.h>

// NULL beyond the last.
const char *mountable_type_name(size_t index);
