// Building a container's tree of mounts. Every path is resolved by our own VFS, inside the
// container's root, whatever symlinks it holds.
#pragma once

#include "sentry/boot/container.h"

// Each logs the cause of a failure. The first sets container->fs, and the second needs
// container->ns.
MUST_USE long mounts_make_root(struct container *container, const struct container_spec *spec,
			       struct mount_ns **out);
MUST_USE long mounts_add_all(struct container *container, const struct container_spec *spec);
