// Overmounts: mounts within an export that hide a part of it, or make a part read-only.
//
// A mount sits on a file, not on its name. The host takes it away, even from our namespace, when
// someone there replaces that file, as an editor does to save it. So the name is guarded as well.
#pragma once

#include "gofer/server.h"

// Before the first request: mounts `tree` on `covered`, which is at `place` in the export `root`.
MUST_USE long overmount_add(uint32_t export, hostfd root, const char *place, hostfd covered,
			    hostfd tree);
// For a hidden path that is not there: it stays absent, even if the host makes it.
MUST_USE long overmount_add_absent(uint32_t export, const char *place);
// Whether that is so of the first `len` bytes of `rest`, below the request's path.
bool is_kept_absent(const struct gofer_request *request, const char *rest, size_t len);
void overmounts_visit(uint32_t export,
		      void (*visit)(const char *place, bool is_absent, void *context),
		      void *context);
// As an O_PATH descriptor. Symlinks stay within the root.
MUST_USE long open_within(hostfd root, const char *path);
// Where the path `inner` lies below `outer`, or NULL. Either may be NULL.
const char *place_within(const char *inner, const char *outer);

// Before a request that changes something: refuses it as an overmount would, whether or not it is
// there.
MUST_USE long overmounts_check_change(const struct gofer_request *request);
// After any other, so that it cannot be raced: -EACCES if it passed an overmount that has gone.
MUST_USE long overmounts_check_lookup(const struct gofer_request *request);

// The directories that lead to an overmount may not be renamed, or another could be built in their
// place. Cannot be raced: only a rename of a pinned directory could give `name` to one.
bool is_pinned(hostfd parent, const char *name);
