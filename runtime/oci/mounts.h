// The root and the mounts of a config.json.
#pragma once

#include "runtime/oci/config.h"

// Fills in the mounts, and the exports that they use, once the namespaces have been read. The root
// is the first of each.
void oci_mounts_read(struct oci_config *config);
// The options that are not a filesystem's own.
json_object *oci_mount_options(void);
