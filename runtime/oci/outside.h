// The stand-in's own mount namespace, if it is root's. All that can fail logs the cause.
#pragma once

#include "runtime/oci/config.h"

// Before the gofer starts: makes the mounts that have id maps, below the directory `scratch`, which
// it covers, and points their exports at them.
MUST_USE long outside_map_ids(struct oci_config *config, const char *scratch);
// Afterwards: leaves nothing but the container's files. Engines enter the namespace to reach those,
// as `podman cp` does, and must not find the host's.
MUST_USE long outside_show_container(const struct oci_config *config, pid_t sentry);
// Gives the caller a private copy of its mount namespace.
MUST_USE long outside_unshare_mounts(void);
