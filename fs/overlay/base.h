// A base: which version of the lower file at a path the guest's change there was made from. With
// it, `picket apply` can tell whether the host has changed the file meanwhile.
#pragma once

#include <sys/stat.h>

#include "base/compiler.h"

struct base {
	int64_t ctime;	 // the lower file's, in nanoseconds, or 0 if there was none
	uint64_t digest; // of that version, or 0
};

typedef long base_visitor(void *context, const char *path, struct base base);

int64_t base_ctime(struct timespec ctime);
// `mode` is a regular file's or a symlink's. Never 0.
uint64_t base_digest(mode_t mode, const void *data, size_t len);
// 0 for what a patch cannot hold, and otherwise git's mode.
mode_t git_mode_of(mode_t mode);
