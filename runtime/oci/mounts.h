// The root and the mounts of a config.json.
#pragma once

#include "gofer/gofer.h"
#include "runtime/oci/field.h"
#include "sentry/boot/spec.h"

// Fills in the mounts, and the exports that they use. The root is the first of each.
void oci_mounts_read(struct field config, const char *bundle, struct container_spec *container,
		     struct gofer_config *gofer);
// The options that are not a filesystem's own.
json_object *oci_mount_options(void);
