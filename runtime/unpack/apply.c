#include "runtime/unpack/apply.h"

#include "base/log.h"
#include "runtime/unpack/tar_reader.h"

// An entry's data, with zeros between its extents.
struct contents {
	struct source source;
	struct stream *stream;
	const struct tar_extent *extent, *end;
	int64_t at;
	bool has_failed; // and the stream has said why
};

// Takes from one extent, or from one gap.
static long take_run(struct contents *c, char *out, int64_t len)
{
	while (c->extent != c->end && c->at >= c->extent->offset + c->extent->len)
		c->extent++;
	if (c->extent == c->end || c->at < c->extent->offset) {
		len = c->extent == c->end ? len : MIN(len, c->extent->offset - c->at);
		if (out)
			memset(out, 0, (size_t)len);
		return len;
	}
	len = MIN(len, c->extent->offset + c->extent->len - c->at);
	len = out ? len : MIN(len, stream_hole_ahead(c->stream));
	TRY(out ? stream_read_all(c->stream, out, (size_t)len) : stream_skip(c->stream, len));
	return len;
}

static long take(struct source *source, void *out, int64_t len)
{
	struct contents *c = container_of(source, struct contents, source);
	int64_t done = 0;
	for (long got = 1; got && done < len; done += got, c->at += got) {
		got = take_run(c, out ? (char *)out + done : NULL, len - done);
		c->has_failed = got < 0;
		TRY(got);
	}
	return done;
}

static long explain(long result, const struct draft *draft, const char *name,
		    const struct tar_entry *entry)
{
	const char *fault = result == -ENOLINK	 ? "it is a hard link to no file of the archive"
			    : result == -ENOTDIR ? "a file on the way is not a directory"
			    : result == -ELOOP	 ? "too many symlinks are on the way"
						 : NULL;
	// What lies below a layer may explain it.
	if (fault && draft->keeps_whiteouts) {
		log_warning("%s: left out %s: %s", name, entry->path, fault);
		return 0;
	}
	if (fault || result == -EINVAL)
		log_error("%s: damaged: %.500s: %s", name, entry->path,
			  fault ?: "it has no proper name or target");
	else if (result == -E2BIG)
		log_error("%s: too many entries: the limit is %d", name, INDEX_NAMES_MAX);
	else if (result == -EMLINK)
		log_error(
			"%s: too many paths lead through symlinks: the limit is %d MiB of targets",
			name, DRAFT_FOLLOWED_MAX >> 20);
	else if (result == -ENAMETOOLONG)
		log_error("%s: too long or too deep: a name may have %d bytes, and a path %d "
			  "names: %s",
			  name, ABI_NAME_MAX, DRAFT_DEPTH_MAX, entry->path);
	else
		log_failure(result, "cannot unpack %s: %.500s", name, entry->path);
	return result;
}

static long apply_archive(const struct archive *archive, int64_t *inflated, struct draft *draft)
{
	OWNED(stream) stream = NULL;
	TRY(stream_open(archive, inflated, &stream));
	CLEANUP(tar_reader_end) struct tar_reader reader = { stream };
	for (struct tar_entry entry; TRY(tar_next(&reader, &entry));) {
		struct contents contents = { { take }, stream, entry.extents, entry.extents };
		if (entry.extent_count)
			contents.end += entry.extent_count;
		long result = draft_apply(draft, &entry, &contents.source);
		TRY(contents.has_failed ? result : explain(result, draft, archive->name, &entry));
	}
	return stream_finish(stream);
}

long archives_apply(const struct archive *archives, size_t count, struct draft *draft)
{
	int64_t inflated = 0;
	for (size_t i = 0; i < count; i++, draft->archive++)
		TRY(apply_archive(&archives[i], &inflated, draft));
	return 0;
}
