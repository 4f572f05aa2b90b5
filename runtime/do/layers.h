// Layers on the host. One is a directory with layer.tar, an OCI changeset, and layer.json, which
// has the format's version and is written last. The runtime only opens the archive: the Sentry
// writes it, and the unpacker reads it. All that can fail logs the cause.
#pragma once

#include "runtime/changes/scope.h"
#include "runtime/do/view.h"
#include "runtime/unpack/unpack.h"

#define LAYER_MANIFEST "layer.json"

enum { LAYERS_MAX = 256 };

// For --layer.
struct layer {
	const char *name; // for messages
	const char *path; // without symlinks
	off_t size;	  // of its archive
	const char *unpacked;
};

// After view_finish.
MUST_USE long layer_open(const char *directory, struct view *view, struct layer *out);
// For its changes. Leaves `bases` alone if it has none.
MUST_USE long layer_open_parts(const char *directory, struct archive *archive, hostfd *bases);
// After view_describe.
void layers_describe(const struct layer *layers, size_t count, struct container_spec *container,
		     struct gofer_config *gofer);

// What a layer was made on.
struct layer_base {
	const char *image, *rootfs; // a digest and a directory; each may be NULL
	const struct layer *layers;
	size_t layer_count;
};

// For --keep.
struct new_layer {
	const char *path;
	const char *real; // the same, without symlinks
	hostfd directory, archive;
	struct layer_base base; // the caller's to set before the commit
	bool is_committed;
};

MUST_USE long new_layer_begin(const char *path, struct new_layer *out);
// Asks the Sentry for them. Without them the layer is still whole, but its changes are conflicts.
void new_layer_add_bases(const struct new_layer *layer, hostfd rpc, const struct scope *scope);
MUST_USE long new_layer_commit(struct new_layer *layer);
void new_layer_abandon(struct new_layer *layer);
