// Getting an image into the store: from a registry through skopeo, or from a local source.
#pragma once

#include "runtime/image/reference.h"
#include "runtime/store/store.h"

#define IMAGE_STORE "images-v1"

// It stays in the store for as long as the process runs.
struct image {
	const char *id;
	struct held held;
	struct facts config; // of DOCUMENT_CONFIG
};

// Both log the cause of a failure. Unless `quiet`, they show progress on stderr.

// Pulls it only if the store lacks it, or its local source has changed. `text` may be an id too.
MUST_USE long image_get(const char *text, bool quiet, struct image *out);
// Reads the source in any case.
MUST_USE long image_pull(const char *text, bool quiet, struct image *out);

// Whether `text` is `id`, or its first 12 digits or more.
bool image_id_matches(const char *id, const char *text);
