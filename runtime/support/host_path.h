// Small chores on the host's files.
#pragma once

#include <sys/types.h>

#include "base/compiler.h"

// Reads the start of a file, such as one in /proc, as a string. Gives its length, or a negative
// errno and an empty string.
PRINTF(3, 4) long read_small_file(char *out, size_t size, const char *path_format, ...);
// Makes the directories above `path`. A failure shows when `path` is used.
void make_parents(const char *path, mode_t mode);

// These take a path that has been resolved, fail if a symlink has appeared on it since, and give a
// descriptor.
MUST_USE long open_without_symlinks(const char *path, int flags);
MUST_USE long make_without_symlinks(const char *path);

bool path_is_within(const char *path, const char *top);
bool path_is_within_any(const char *path, char **tops); // which end with NULL
bool path_is_below(const char *path, const char *top);
// Nobody's project lies in these, and root can read the system's secrets there.
bool is_system_directory(const char *path);

// Some editors start a file with one.
char *after_byte_order_mark(char *text);
