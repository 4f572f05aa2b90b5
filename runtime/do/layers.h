// Layers on the host. One is a directory with layer.tar, an OCI changeset, and layer.json, which
// has the format's version and is written last. The runtime only opens the archive: the Sentry
// reads and writes it. All that can fail logs the cause.
#pragma once

#include "runtime/do/view.h"

// For --layer.
MUST_USE long layer_open(const char *directory, hostfd *archive);

// For --keep.
struct new_layer {
	const char *path;
	hostfd directory, archive;
};

MUST_USE long new_layer_begin(const char *path, struct new_layer *out);
MUST_USE long new_layer_commit(struct new_layer *layer);
void new_layer_abandon(struct new_layer *layer);

// A layer of harmless files in the place of those secrets that root's tools cannot do without.
// Leaves `archive` alone if the view needs none.
MUST_USE long layer_of_decoys(struct view *view, hostfd *archive);
