// Who owns a file in the guest's eyes. Under root it is the host's owner. A rootless gofer knows
// only its own files from all others, and records a chown in an extended attribute.
#pragma once

#include "gofer/target.h"

// Its value is "1 UID GID", the 1 being the format's version.
#define OWNER_XATTR "user.picket.owner"

// The launcher's user and group, in a rootless gofer's user namespace.
enum { LAUNCHER_ID = 0 };

struct owner {
	uint32_t uid, gid;
};

struct owner owner_of(const struct statx *status, hostfd at, const char *name);
// ID_NONE leaves an id as it is.
MUST_USE long owner_set(const struct target *target, struct owner owner);
