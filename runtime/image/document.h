// The JSON documents of an image, turned into facts.
//
// Trust: a document is hostile, so only a confined child parses it. The facts are as hostile.
#pragma once

#include "runtime/store/facts.h"

enum { DOCUMENT_SIZE_MAX = 4 << 20, IMAGE_LAYERS_MAX = 256, IMAGE_STRINGS_MAX = 4096 };

// With the facts that each gives.
enum document_kind {
	// An index: the digest of the "manifest" for the tag and for this platform. Or a manifest:
	// the digests of its "config" and of each "layer".
	DOCUMENT_MANIFEST,
	// The manifest.json of `docker save`: "config" and each "layer", as names in the archive.
	DOCUMENT_DOCKER_MANIFEST,
	// "user", "cwd", and each "diff_id", "env", "entrypoint" and "cmd".
	DOCUMENT_CONFIG,
};

struct document {
	enum document_kind kind;
	const char *name; // for messages
	const char *text;
	const char *tag; // which image the user chose; "" for the only one, NULL below the top
};

// Logs the cause of a failure.
MUST_USE long document_read(const struct document *document, struct facts *out);
// What the child runs. A mistake is logged, and ends the process.
void document_describe(const struct document *document, struct text *facts);
