// The unpacked form of a layer. It is made at the layer's first use and kept in a store of the
// user's own, so a layer may be read-only, and nothing in it but its archive is believed.
#pragma once

#include "runtime/do/view.h"
#include "runtime/unpack/unpack.h"

// `path` is the archive's, without symlinks. Gives the directory, which stays for as long as this
// process does, and keeps the guest from it. Logs the cause of a failure.
MUST_USE long layer_index_get(const struct archive *archive, const char *path, struct view *view,
			      const char **out);
