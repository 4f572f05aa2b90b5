// The unpacked form of a layer. It is made at the layer's first use and kept in a store of the
// user's own, so a layer may be read-only, and nothing in it but its archive is believed.
#pragma once

#include "runtime/unpack/unpack.h"

// The store of a user who can write none under store_top().
const char *layer_index_fallback(void);
// `path` is the archive's, without symlinks. Gives the directory, which stays for as long as this
// process does. Logs the cause of a failure.
MUST_USE long layer_index_get(const struct archive *archive, const char *path, const char **out);
