// The bytes of a tar stream, inflated and checked against their digests.
//
// Trust: they are hostile. All that can fail logs the cause.
#pragma once

#include "runtime/unpack/unpack.h"

// What the archives of one tree may inflate to.
#define INFLATED_BYTES_MAX (INT64_C(256) << 30)

struct stream;

// `inflated` counts for all the streams of a tree.
MUST_USE long stream_open(const struct archive *archive, int64_t *inflated, struct stream **out);
void stream_put(struct stream *stream);
DEFINE_OWNED(stream)

// Gives less than `len` only at the end.
MUST_USE long stream_read(struct stream *stream, void *out, size_t len);
MUST_USE long stream_read_all(struct stream *stream, void *out, size_t len);
// Fails at once if that many more bytes cannot come.
MUST_USE long stream_expect(const struct stream *stream, int64_t len);
MUST_USE long stream_skip(struct stream *stream, int64_t len);
// How many of the next bytes are known to be zeros, without reading them.
int64_t stream_hole_ahead(const struct stream *stream);
// Reads what is left, since the checksums come last.
MUST_USE long stream_finish(struct stream *stream);

const char *stream_name(const struct stream *stream);
int64_t stream_position(const struct stream *stream);
bool stream_is_plain(const struct stream *stream);
// Logs what is wrong at this point, and gives -EBADMSG.
long stream_damaged(const struct stream *stream, const char *fault);
