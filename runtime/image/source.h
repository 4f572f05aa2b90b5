// Where an image is read from: a directory or an archive on the host, in OCI's layout, in that of
// `docker save`, or as skopeo leaves a download.
//
// Trust: all of it is hostile. A digest is checked for its form before it names a file, any other
// name is only looked up among an archive's members, and no symlink on the host is followed.
#pragma once

#include "runtime/image/reference.h"
#include "runtime/store/store.h"
#include "runtime/unpack/unpack.h"

// An image that was found, and whose layers are yet to be read and checked.
struct source_image {
	const char *id; // the SHA-256 of its config, which has the digests of all its layers
	struct facts config;
	struct archive *layers;
	size_t layer_count;
};

// These log the cause of a failure. What they open lasts as long as the process.

// A text that changes whenever a local image does, and that costs little to get. "" for any other.
MUST_USE long source_stamp(const struct reference *reference, const char **out);
// `scratch` is empty, unless skopeo has filled it with an image from a registry.
MUST_USE long source_find_image(const struct reference *reference, const struct held *scratch,
				struct source_image *out);
