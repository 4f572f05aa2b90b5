// The namespaces of a config.json, which decide whose sandbox a container runs in.
#pragma once

#include "runtime/oci/config.h"

// Fills in the config's `joins`, `network` and `pinned`, and its container's user namespace and
// shared ones. May hand the command over, or end it.
void oci_namespaces_read(struct oci_config *config);
// Moves the stand-in into the pinned IPC and UTS namespaces. Logs the cause of a failure.
MUST_USE long oci_namespaces_enter_pinned(const struct oci_config *config);
