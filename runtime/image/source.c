#include "runtime/image/source.h"

#include <fcntl.h>
#include <sha2.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "runtime/image/document.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

enum { INDEX_DEPTH_MAX = 8, LINKS_MAX = 8, SHA256_DIGITS = 64, SHA512_DIGITS = 128 };

struct source {
	const struct reference *reference;
	const char *directory; // NULL for an archive
	hostfd archive;
	struct archive_member *members;
	size_t member_count;
};

static const char *digest_like(const char *digest, const char *bytes, size_t len)
{
	if (strncmp(digest, "sha256:", 7) == 0)
		return lasting_printf("sha256:%s", sha256_of(bytes, len));
	char digits[SHA512_DIGITS + 1];
	return lasting_printf("sha512:%s", SHA512Data((const uint8_t *)bytes, len, digits));
}

static bool is_digest(const char *text)
{
	size_t digits = !strncmp(text, "sha256:", 7)   ? SHA256_DIGITS
			: !strncmp(text, "sha512:", 7) ? SHA512_DIGITS
						       : 0;
	return digits && strspn(text + 7, "0123456789abcdef") == digits && !text[7 + digits];
}

static long refuse(const char *what, const char *cause)
{
	log_error("%s: %s", what, cause);
	return -EBADMSG;
}

static long check_digest(const struct source *source, const char *text)
{
	if (is_digest(text))
		return 0;
	log_error("%s: '%.200s' is not a SHA-256 or SHA-512 digest", source->reference->text, text);
	return -EBADMSG;
}

// It is looked at first, since to open a device or a FIFO can do harm.
static long open_regular(const char *path, const char *name, struct archive *out)
{
	OWNED_FD found = { (int)open_without_symlinks(path, O_PATH) };
	if (found.raw == -ELOOP)
		return refuse(name, "a symlink in an image's directory is not followed");
	struct stat status;
	TRY(log_failure(found.raw < 0 ? found.raw : HOST(fstat(found.raw, &status)), "%s", name));
	if (!S_ISREG(status.st_mode))
		return refuse(name, "not a regular file");
	long fd = HOST(open(lasting_printf("/proc/self/fd/%d", found.raw), O_RDONLY | O_CLOEXEC));
	*out = (struct archive){
		name, { (int)TRY(log_failure(fd, "%s", name)) }, 0, status.st_size
	};
	return 0;
}

// `path` from the directory of `link`, without "." and "..".
static const char *member_path(const char *link, const char *path)
{
	char *joined = lasting_printf("%s/../%s", *path == '/' ? "" : link, path);
	char *clean = lasting_array(strlen(joined) + 2, 1), *end = clean;
	for (char *name; (name = strsep(&joined, "/"));) {
		if (strcmp(name, "..") == 0)
			*(end = memrchr(clean, '/', (size_t)(end - clean)) ?: clean) = '\0';
		else if (*name && strcmp(name, ".") != 0)
			end = stpcpy(stpcpy(end, "/"), name);
	}
	return clean + (*clean == '/');
}

// As when it is extracted, the last of a name holds. `docker save` links equal layers.
static const struct archive_member *find_member(const struct source *source, const char *path)
{
	path = member_path("", path);
	for (int links = 0; links <= LINKS_MAX; links++) {
		const struct archive_member *found = NULL;
		for (size_t i = source->member_count; !found && i-- > 0;)
			if (strcmp(source->members[i].path, path) == 0)
				found = &source->members[i];
		if (!found || !*found->target)
			return found;
		path = member_path(found->is_symlink ? path : "", found->target);
	}
	return NULL;
}

// In a directory, `path` is one of our own making.
static long open_part(const struct source *source, const char *path, struct archive *out)
{
	const char *name = lasting_printf("%s: %.200s", source->reference->text, path);
	if (source->directory)
		return open_regular(lasting_printf("%s/%s", source->directory, path), name, out);
	const struct archive_member *member = find_member(source, path);
	if (!member)
		return refuse(name, "the archive has no such file");
	*out = (struct archive){ name, source->archive, member->offset, member->length };
	return 0;
}

static long open_blob(const struct source *source, const char *digest, struct archive *out)
{
	TRY(check_digest(source, digest));
	bool is_download = source->reference->transport == FROM_REGISTRY;
	TRY(open_part(source,
		      is_download ? digest + 7
				  : lasting_printf("blobs/%.6s/%s", digest, digest + 7),
		      out));
	out->digest = digest;
	return 0;
}

// `docker save` has no digests, but names a config after its own.
static long open_saved(const struct source *source, const char *path, bool is_config,
		       struct archive *out)
{
	TRY(open_part(source, path, out));
	const char *name = strrchr(path, ':') ?: strrchr(path, '/');
	name = name ? name + 1 : path;
	const char *digest = lasting_printf("sha256:%.*s", (int)strcspn(name, "."), name);
	out->digest = is_config && is_digest(digest) ? digest : NULL;
	return 0;
}

static long read_checked(const struct archive *part, char **out)
{
	if (part->length > DOCUMENT_SIZE_MAX)
		return refuse(part->name, "a manifest or a config may have at most 4 MiB");
	size_t len = (size_t)part->length;
	TRY(log_failure(read_part(part->file, part->offset, len, out), "%s", part->name));
	if (part->digest && strcmp(digest_like(part->digest, *out, len), part->digest) != 0)
		return refuse(part->name, "it does not match its digest, so the image is damaged");
	return strlen(*out) == len ? 0 : refuse(part->name, "not JSON in UTF-8");
}

static long read_document(const struct archive *part, enum document_kind kind, const char *tag,
			  struct facts *out)
{
	char *text;
	TRY(read_checked(part, &text));
	return document_read(&(struct document){ kind, part->name, text, tag }, out);
}

static long find_manifest(const struct source *source, struct facts *out)
{
	const struct reference *reference = source->reference;
	bool is_saved = reference->transport == FROM_DOCKER_ARCHIVE;
	bool has_index = !is_saved && reference->transport != FROM_REGISTRY;
	const char *top = has_index ? "index.json" : "manifest.json";
	if (!source->directory && !find_member(source, top) &&
	    find_member(source, has_index ? "manifest.json" : "index.json"))
		return refuse(reference->text,
			      has_index ? "it has no index.json; try docker-archive:"
					: "it has no manifest.json; try oci-archive:");
	struct archive part;
	TRY(open_part(source, top, &part));
	TRY(read_document(&part, is_saved ? DOCUMENT_DOCKER_MANIFEST : DOCUMENT_MANIFEST,
			  reference->tag, out));
	for (int depth = 0; *facts_list(*out, "manifest") && !is_saved; depth++) {
		if (depth == INDEX_DEPTH_MAX)
			return refuse(reference->text, "its indexes nest more than 8 deep");
		TRY(open_blob(source, facts_get(*out, "manifest"), &part));
		TRY(read_document(&part, DOCUMENT_MANIFEST, NULL, out));
	}
	return 0;
}

static long open_named(const struct source *source, const char *name, bool is_config,
		       struct archive *out)
{
	return source->reference->transport == FROM_DOCKER_ARCHIVE
		       ? open_saved(source, name, is_config, out)
		       : open_blob(source, name, out);
}

static long find_layers(const struct source *source, char **names, struct source_image *image)
{
	const char *text = source->reference->text;
	char **diff_ids = facts_list(image->config, "diff_id");
	image->layer_count = strings_count(names);
	if (image->layer_count != strings_count(diff_ids) || image->layer_count > IMAGE_LAYERS_MAX)
		return refuse(text, "its manifest and its config differ in their number of layers");
	image->layers = lasting_array(image->layer_count, sizeof *image->layers);
	for (size_t i = 0; i < image->layer_count; i++) {
		TRY(check_digest(source, diff_ids[i]));
		TRY(open_named(source, names[i], false, &image->layers[i]));
		image->layers[i].name = lasting_printf("%s: layer %zu", text, i + 1);
		image->layers[i].diff_id = diff_ids[i];
	}
	return 0;
}

static long list_archive(struct source *source, hostfd scratch)
{
	const struct reference *reference = source->reference;
	struct archive whole;
	TRY(open_regular(reference->path, reference->text, &whole));
	TRY(unpack_inflate(&whole, scratch));
	source->archive = whole.file;
	source->member_count = (size_t)TRY(unpack_list(&whole, &source->members));
	return 0;
}

long source_find_image(const struct reference *reference, const struct held *scratch,
		       struct source_image *out)
{
	struct source source = { reference };
	if (reference->transport == FROM_LAYOUT)
		source.directory = reference->path;
	else if (reference->transport == FROM_REGISTRY)
		source.directory = scratch->path;
	else
		TRY(list_archive(&source, scratch->directory));
	struct facts manifest;
	TRY(find_manifest(&source, &manifest));
	struct archive part;
	TRY(open_named(&source, facts_get(manifest, "config"), true, &part));
	char *text;
	TRY(read_checked(&part, &text));
	struct source_image image = { sha256_of(text, strlen(text)) };
	TRY(document_read(&(struct document){ DOCUMENT_CONFIG, part.name, text }, &image.config));
	TRY(find_layers(&source, facts_list(manifest, "layer"), &image));
	*out = image;
	return 0;
}

// All else in a layout is named by its digest.
static long stamp_layout(const struct reference *reference, const char **out)
{
	struct archive index;
	TRY(open_part(&(struct source){ reference, reference->path }, "index.json", &index));
	OWNED_FD file = index.file;
	char *text;
	TRY(read_checked(&index, &text));
	*out = sha256_of(text, strlen(text));
	return 0;
}

long source_stamp(const struct reference *reference, const char **out)
{
	*out = "";
	if (reference->transport == FROM_REGISTRY)
		return 0;
	struct stat file;
	TRY(log_failure(HOST(stat(reference->path, &file)), "%s", reference->text));
	if (S_ISDIR(file.st_mode) != (reference->transport == FROM_LAYOUT))
		return refuse(reference->text, "oci: takes a directory, and oci-archive: and "
					       "docker-archive: take a file");
	if (reference->transport == FROM_LAYOUT)
		return stamp_layout(reference, out);
	*out = lasting_printf("%lx %lx %lx %lx.%lx", file.st_dev, file.st_ino, file.st_size,
			      file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
	return 0;
}
