// The id maps of a config.json: those of its user namespace, and those of its mounts.
#pragma once

#include "gofer/gofer.h"
#include "runtime/support/field.h"
#include "sentry/boot/spec.h"

struct id_maps {
	struct id_map_spec uids, gids;
};

// Reads the object's uidMappings and gidMappings. Both are empty, or neither is.
struct id_maps id_maps_read(struct field object);

// Mounts a copy of `source` at the new name `place`, in which each owner shows as the id that
// `maps` gives it on the host. Logs the cause of a failure.
MUST_USE long id_maps_mount(const struct id_maps *maps, const struct gofer_export *source,
			    const char *place);
