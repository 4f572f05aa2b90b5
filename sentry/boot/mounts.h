// Building a container's tree of mounts. Every path is resolved by our own VFS, inside the
// container's root, whatever symlinks it holds.
#pragma once

#include "sentry/boot/container.h"

// Sets container->fs. Logs the cause of a failure.
MUST_USE long mounts_build(struct container *container, const struct container_spec *spec,
			   struct mount_ns **out);
