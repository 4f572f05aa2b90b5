#include "runtime/unpack/stream.h"

#include <sha2.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include "base/log.h"

enum { PIECE = 128 << 10, GZIP_WINDOW = 16 + MAX_WBITS };

#define GZIP_MAGIC "\x1f\x8b"

struct digest {
	const char *expected; // NULL if there is nothing to check
	bool is_long;
	SHA2_CTX state;
};

struct stream {
	const struct archive *archive;
	int64_t *inflated;
	int64_t position; // in the tar stream
	off_t taken;	  // of the stored bytes
	struct digest digest;
	// Gives how many bytes it made, which may be none. NULL for a plain archive.
	long (*inflate)(struct stream *stream, void *out, size_t len);
	bool is_in_frame;
	z_stream gzip;
	ZSTD_DStream *zstd;
	ZSTD_inBuffer input;
	uint8_t stored[PIECE], skipped[PIECE];
};

const char *stream_name(const struct stream *stream)
{
	return stream->archive->name;
}

int64_t stream_position(const struct stream *stream)
{
	return stream->position;
}

bool stream_is_plain(const struct stream *stream)
{
	return !stream->inflate;
}

long stream_damaged(const struct stream *stream, const char *fault)
{
	log_error("%s: damaged at byte %ld: %s", stream_name(stream), stream->position, fault);
	return -EBADMSG;
}

static long cut_short(const struct stream *stream)
{
	return stream_damaged(stream, "it is cut short");
}

static long too_large(const struct stream *stream)
{
	log_error("%s: too large: the limit is %ld GiB", stream_name(stream),
		  INFLATED_BYTES_MAX >> 30);
	return -EFBIG;
}

static long digest_begin(struct stream *stream, const char *expected)
{
	struct digest *digest = &stream->digest;
	*digest = (struct digest){ expected, expected && strncmp(expected, "sha512:", 7) == 0 };
	if (expected && !digest->is_long && strncmp(expected, "sha256:", 7) != 0)
		return log_failure(-ENOTSUP, "%s: the digest %s", stream_name(stream), expected);
	if (expected && stream->archive->length > INFLATED_BYTES_MAX)
		return too_large(stream);
	(digest->is_long ? SHA512Init : SHA256Init)(&digest->state);
	return 0;
}

static void digest_add(struct digest *digest, const void *data, size_t len)
{
	if (digest->expected)
		(digest->is_long ? SHA512Update : SHA256Update)(&digest->state, data, len);
}

static long digest_check(struct stream *stream)
{
	struct digest *digest = &stream->digest;
	char found[SHA512_DIGEST_STRING_LENGTH];
	(digest->is_long ? SHA512End : SHA256End)(&digest->state, found);
	if (!digest->expected || strcmp(digest->expected + strlen("sha256:"), found) == 0)
		return 0;
	log_error("%s: damaged: its digest is %.7s%s, and should be %s", stream_name(stream),
		  digest->expected, found, digest->expected);
	return -EBADMSG;
}

static long take_stored(struct stream *stream, void *out, size_t len)
{
	const struct archive *archive = stream->archive;
	len = MIN(len, (size_t)(archive->length - stream->taken));
	if (!len)
		return 0;
	long got = TRY(log_failure(
		HOST(pread(archive->file.raw, out, len, archive->offset + stream->taken)),
		"cannot read %s", archive->name));
	stream->taken += got;
	return got ?: cut_short(stream);
}

static long inflate_gzip(struct stream *stream, void *out, size_t len)
{
	z_stream *gzip = &stream->gzip;
	ZSTD_inBuffer *input = &stream->input;
	if (!stream->is_in_frame && !stream->stored[input->pos]) { // padding after a member
		input->pos++;
		return 0;
	}
	gzip->next_in = stream->stored + input->pos;
	gzip->avail_in = (uInt)(input->size - input->pos);
	gzip->next_out = out;
	gzip->avail_out = (uInt)len;
	int status = inflate(gzip, Z_NO_FLUSH);
	if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
		return stream_damaged(stream, gzip->msg ?: "bad gzip data");
	input->pos = input->size - gzip->avail_in;
	stream->is_in_frame = status != Z_STREAM_END;
	long made = (long)(len - gzip->avail_out);
	if (status == Z_STREAM_END)
		inflateReset(gzip);
	return made;
}

static long inflate_zstd(struct stream *stream, void *out, size_t len)
{
	ZSTD_outBuffer output = { out, len };
	size_t status = ZSTD_decompressStream(stream->zstd, &output, &stream->input);
	if (ZSTD_isError(status))
		return stream_damaged(stream, ZSTD_getErrorName(status));
	stream->is_in_frame = status != 0;
	return (long)output.pos;
}

static long take_inflated(struct stream *stream, void *out, size_t len)
{
	for (ZSTD_inBuffer *input = &stream->input;;) {
		if (input->pos == input->size)
			*input = (ZSTD_inBuffer){ stream->stored,
						  (size_t)TRY(take_stored(stream, stream->stored,
									  PIECE)) };
		if (!input->size && !stream->is_in_frame)
			return 0;
		long made = TRY(stream->inflate(stream, out, len));
		*stream->inflated += made;
		if (made)
			return *stream->inflated > INFLATED_BYTES_MAX ? too_large(stream) : made;
		if (!input->size && stream->is_in_frame)
			return cut_short(stream);
	}
}

long stream_read(struct stream *stream, void *out, size_t len)
{
	size_t done = 0;
	for (long got = 1; got && done < len; done += (size_t)got) {
		got = TRY((stream->inflate ? take_inflated
					   : take_stored)(stream, (char *)out + done, len - done));
		stream->position += got;
	}
	digest_add(&stream->digest, out, done);
	return (long)done;
}

long stream_read_all(struct stream *stream, void *out, size_t len)
{
	return (size_t)TRY(stream_read(stream, out, len)) == len ? 0 : cut_short(stream);
}

long stream_expect(const struct stream *stream, int64_t len)
{
	if (stream->inflate)
		return len > INFLATED_BYTES_MAX - *stream->inflated ? too_large(stream) : 0;
	return len > stream->archive->length - stream->taken ? cut_short(stream) : 0;
}

static bool may_seek(const struct stream *stream)
{
	return !stream->inflate && !stream->digest.expected;
}

long stream_skip(struct stream *stream, int64_t len)
{
	TRY(stream_expect(stream, len));
	if (may_seek(stream)) {
		stream->position = stream->taken += len;
		return 0;
	}
	for (; len > 0; len -= PIECE)
		TRY(stream_read_all(stream, stream->skipped, (size_t)MIN(len, (int64_t)PIECE)));
	return 0;
}

int64_t stream_hole_ahead(const struct stream *stream)
{
	const struct archive *archive = stream->archive;
	off_t at = archive->offset + stream->taken;
	long data = may_seek(stream) ? HOST(lseek(archive->file.raw, at, SEEK_DATA)) : at;
	return data == -ENXIO ? archive->length - stream->taken : MAX(data - at, 0L);
}

long stream_finish(struct stream *stream)
{
	while (!may_seek(stream) && TRY(stream_read(stream, stream->skipped, PIECE)))
		continue;
	return digest_check(stream);
}

static long choose_inflater(struct stream *stream)
{
	uint8_t first[8] = { 0 };
	TRY(take_stored(stream, first, sizeof first));
	stream->taken = 0;
	uint32_t magic;
	memcpy(&magic, first, sizeof magic);
	if (memcmp(first, GZIP_MAGIC, 2) == 0) {
		stream->inflate = inflate_gzip;
		return inflateInit2(&stream->gzip, GZIP_WINDOW) == Z_OK
			       ? 0
			       : log_failure(-ENOMEM, "%s", stream_name(stream));
	}
	if (magic == ZSTD_MAGICNUMBER ||
	    (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START) {
		stream->inflate = inflate_zstd;
		stream->zstd = ZSTD_createDStream();
		return stream->zstd ? 0 : log_failure(-ENOMEM, "%s", stream_name(stream));
	}
	return 0;
}

long stream_open(const struct archive *archive, int64_t *inflated, struct stream **out)
{
	OWNED(stream) stream = NEW(&kernel_account, struct stream);
	if (!stream)
		return log_failure(-ENOMEM, "%s", archive->name);
	stream->archive = archive;
	stream->inflated = inflated;
	TRY(digest_begin(stream, archive->digest));
	TRY(stream_finish(stream));
	stream->position = stream->taken = 0;
	TRY(choose_inflater(stream));
	// Even if it is the digest just checked: the file may change before it is read again.
	TRY(digest_begin(stream, archive->diff_id));
	*out = MOVE(stream);
	return 0;
}

void stream_put(struct stream *stream)
{
	inflateEnd(&stream->gzip);
	ZSTD_freeDStream(stream->zstd);
	mem_free(stream);
}
