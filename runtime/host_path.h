// Small chores on the host's files.
#pragma once

#include <sys/types.h>

#include "base/compiler.h"

// Reads the start of a file, such as one in /proc, as a string. Gives its length, or a negative
// errno and an empty string.
PRINTF(3, 4) long read_small_file(char *out, size_t size, const char *path_format, ...);
// Makes the directories above `path`. A failure shows when `path` is used.
void make_parents(const char *path, mode_t mode);
