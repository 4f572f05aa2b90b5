#include "runtime/do/layers.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/changes/from_sentry.h"
#include "runtime/do/hidden_list.h"
#include "runtime/do/layer_index.h"
#include "runtime/support/field.h"
#include "runtime/support/given_path.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

#define ARCHIVE "layer.tar"
#define BASES "bases-v1"
#define NEXT_MANIFEST "layer.json.next"
#define MEDIA_TYPE "application/vnd.oci.image.layer.v1.tar"

enum { LAYER_VERSION = 1, MANIFEST_SIZE_MAX = 8 << 20 };

// A symlink could lead the Sentry to any file, and a FIFO would hang us. Gives the size.
static long open_part(const char *directory, const char *real, const char *name, hostfd *out)
{
	long fd = open_without_symlinks(lasting_printf("%s/%s", real, name),
					O_RDONLY | O_NONBLOCK | O_NOCTTY);
	if (fd == -ENOENT || fd == -ENOTDIR) {
		log_error("--layer %s: no layer is there (%s: %s); --keep makes one", directory,
			  name, strerror((int)-fd));
		return -ENOENT;
	}
	if (fd != -ELOOP)
		out->raw = (int)TRY(log_failure(fd, "%s/%s", directory, name));
	struct stat status;
	if (fd < 0 || fstat(out->raw, &status) < 0 || !S_ISREG(status.st_mode)) {
		log_error("%s/%s: not a regular file", directory, name);
		return -EINVAL;
	}
	return status.st_size;
}

static long open_archive(const char *directory, struct layer *out, hostfd *archive)
{
	char *real;
	TRY(given_path_check_new("--layer", directory));
	TRY(given_path_resolve("--layer", directory, &real));
	OWNED_FD manifest_file = HOSTFD_NONE;
	const char *path = lasting_printf("%s/" LAYER_MANIFEST, directory);
	if (TRY(open_part(directory, real, LAYER_MANIFEST, &manifest_file)) > MANIFEST_SIZE_MAX)
		return log_failure(-EFBIG, "%s", path);
	struct field manifest =
		field_read_stream(fdopen(hostfd_move(&manifest_file).raw, "r"), path);
	struct field version = field_at(manifest, "version");
	if (field_unsigned(field_required(version), 0) != LAYER_VERSION)
		field_refuse(version, "is not %d: another version of picket made this layer",
			     LAYER_VERSION);
	uint64_t expected = field_unsigned(field_required(field_at(manifest, "size")), 0);
	long size = TRY(open_part(directory, real, ARCHIVE, archive));
	*out = (struct layer){ lasting_printf("--layer %s", directory), real, size };
	if ((uint64_t)size != expected) {
		log_error("%s: " ARCHIVE " has %ld bytes, but was saved with %lu", out->name, size,
			  expected);
		return -EBADMSG;
	}
	if (!size) {
		log_error("%s: damaged at byte 0: " ARCHIVE " is empty", out->name);
		return -EBADMSG;
	}
	return 0;
}

long layer_open(const char *directory, struct view *view, struct layer *out)
{
	OWNED_FD file = HOSTFD_NONE;
	TRY(open_archive(directory, out, &file));
	TRY(view_protect(view, directory));
	return layer_index_get(&(struct archive){ out->name, file, .length = out->size },
			       lasting_printf("%s/" ARCHIVE, out->path), &out->unpacked);
}

long layer_open_parts(const char *directory, struct archive *archive, hostfd *bases)
{
	struct layer layer;
	OWNED_FD file = HOSTFD_NONE;
	TRY(open_archive(directory, &layer, &file));
	if (access(lasting_printf("%s/" BASES, layer.path), F_OK) == 0)
		TRY(open_part(directory, layer.path, BASES, bases));
	*archive = (struct archive){ directory, hostfd_move(&file), .length = layer.size };
	return 0;
}

void layers_describe(const struct layer *layers, size_t count, struct container_spec *container,
		     struct gofer_config *gofer)
{
	struct gofer_export *exports = lasting_array(gofer->export_count + count, sizeof *exports);
	gofer->exports = memcpy(exports, gofer->exports, gofer->export_count * sizeof *exports);
	container->layers = lasting_array(count, sizeof *container->layers);
	container->layer_count = count;
	for (size_t i = 0; i < count; i++) {
		container->layers[i] =
			(struct layer_spec){ layers[i].name, (uint32_t)gofer->export_count };
		exports[gofer->export_count++] = (struct gofer_export){ layers[i].unpacked };
	}
}

// Whatever has the name is from a run that did not finish.
static long create_part(const struct new_layer *layer, const char *name)
{
	unlinkat(layer->directory.raw, name, 0);
	return HOST(
		openat(layer->directory.raw, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
}

static bool has_part(const struct new_layer *layer, const char *name)
{
	return faccessat(layer->directory.raw, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

long new_layer_begin(const char *path, struct new_layer *out)
{
	char *real;
	TRY(given_path_check_new("--keep", path));
	TRY(given_path_resolve("--keep", path, &real));
	struct new_layer layer = { path, real };
	layer.directory.raw = (int)TRY(log_failure(make_without_symlinks(real), "--keep %s", path));
	if (flock(layer.directory.raw, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
		log_error("--keep %s: another sandbox is saving a layer there", path);
		return -EBUSY;
	}
	if (has_part(&layer, LAYER_MANIFEST) ||
	    (has_part(&layer, ARCHIVE) && !has_part(&layer, NEXT_MANIFEST))) {
		log_error(
			"--keep %s: it holds a layer already; remove that, or name a new directory",
			path);
		return -EEXIST;
	}
	OWNED_FD marker = { (int)TRY(
		log_failure(create_part(&layer, NEXT_MANIFEST), "--keep %s", path)) };
	layer.archive.raw = (int)TRY(log_failure(create_part(&layer, ARCHIVE), "--keep %s", path));
	*out = layer;
	return 0;
}

void new_layer_add_bases(const struct new_layer *layer, hostfd rpc, const struct scope *scope)
{
	OWNED_FD file = { (int)log_failure(create_part(layer, BASES), "--keep %s", layer->path) };
	if (file.raw < 0 || changes_save_bases(rpc, scope, file) < 0)
		unlinkat(layer->directory.raw, BASES, 0);
}

static json_object *manifest_of(const struct new_layer *layer, off_t size)
{
	json_object *manifest = json_object_new_object();
	put_integer(manifest, "version", LAYER_VERSION);
	put_string(manifest, "mediaType", MEDIA_TYPE);
	put_integer(manifest, "size", size);
	json_object *base = put_object(manifest, "base");
	put_string(base, "image", layer->base.image);
	put_string(base, "rootfs", layer->base.rootfs);
	put_member(base, "layers", json_object_new_array());
	for (size_t i = 0; i < layer->base.layer_count; i++) {
		json_object *below = json_object_new_object();
		put_string(below, "path", layer->base.layers[i].path);
		put_integer(below, "size", layer->base.layers[i].size);
		put_item(base, "layers", below);
	}
	return manifest;
}

static long commit(const struct new_layer *layer)
{
	struct stat status;
	TRY(HOST(fsync(layer->archive.raw)));
	TRY(HOST(fstat(layer->archive.raw, &status)));
	OWNED_FD manifest = { (int)TRY(create_part(layer, NEXT_MANIFEST)) };
	TRY(HOST(dprintf(manifest.raw, "%s\n", json_readable(manifest_of(layer, status.st_size)))));
	TRY(HOST(fsync(manifest.raw)));
	TRY(HOST(renameat(layer->directory.raw, NEXT_MANIFEST, layer->directory.raw,
			  LAYER_MANIFEST)));
	return HOST(fsync(layer->directory.raw));
}

long new_layer_commit(struct new_layer *layer)
{
	TRY(log_failure(commit(layer), "--keep %s", layer->path));
	layer->is_committed = true;
	return 0;
}

void new_layer_abandon(struct new_layer *layer)
{
	unlinkat(layer->directory.raw, LAYER_MANIFEST, 0);
	unlinkat(layer->directory.raw, BASES, 0);
	unlinkat(layer->directory.raw, HIDDEN_LIST, 0);
	unlinkat(layer->directory.raw, ARCHIVE, 0);
	unlinkat(layer->directory.raw, NEXT_MANIFEST, 0);
}
