// In an export that is `public_only`, a file that not everyone may read is absent, and such a
// directory is empty, whoever runs the gofer.
#pragma once

#include "gofer/target.h"

// Whether the guest must not learn what a file of this mode holds.
bool is_secret(uint32_t export, mode_t mode);

// Whether it must not even find the file.
static inline bool is_withheld(uint32_t export, mode_t mode)
{
	return is_secret(export, mode) && !S_ISDIR(mode);
}

// -ENOENT if `found`, at the first `len` bytes of `path`, is withheld or in a secret directory.
MUST_USE long secrets_check(uint32_t export, const char *path, size_t len,
			    const struct target *found);
