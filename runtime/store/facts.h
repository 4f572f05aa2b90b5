// Facts: a list of "KEY=VALUE" strings, each ended by a NUL, in which a key may repeat. It is the
// form of a store's own files, and all that the launcher reads of an image's JSON.
#pragma once

#include <sys/types.h>

#include "base/host.h"
#include "base/text.h"
#include "runtime/flags/words.h"

// What is read lasts as long as the process.
struct facts {
	const char *bytes; // a NUL follows them
	size_t len;
};

void facts_add(struct text *text, const char *key, const char *value);
// The first value of `key`, or "".
const char *facts_get(struct facts facts, const char *key);
// All of them, then NULL.
char **facts_list(struct facts facts, const char *key);

// Reads `len` bytes at `offset`, and adds a NUL. -EBADMSG if the file ends before them.
MUST_USE long read_part(hostfd file, off_t offset, size_t len, char **out);
MUST_USE long facts_read(hostfd file, struct facts *out);
MUST_USE long facts_write(hostfd file, const struct text *text);
