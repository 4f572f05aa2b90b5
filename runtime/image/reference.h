// What the user calls an image.
#pragma once

#include "base/compiler.h"

enum transport { FROM_REGISTRY, FROM_LAYOUT, FROM_OCI_ARCHIVE, FROM_DOCKER_ARCHIVE };

struct reference {
	enum transport transport;
	const char *text; // as it was given
	const char *name; // the one form of it that the store knows
	// Of a local image. The path is absolute and has no symlinks, and the tag may be "".
	const char *path, *tag;
};

// The file need not exist. Logs the cause of a failure.
MUST_USE long reference_parse(const char *text, struct reference *out);
