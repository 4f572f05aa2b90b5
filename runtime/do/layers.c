#include "runtime/do/layers.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/support/field.h"
#include "runtime/support/given_path.h"
#include "runtime/support/lasting.h"
#include "sentry/layer/tar.h"

#define ARCHIVE "layer.tar"
#define MANIFEST "layer.json"
#define NEXT_MANIFEST "layer.json.next"
#define MEDIA_TYPE "application/vnd.oci.image.layer.v1.tar"

enum { LAYER_VERSION = 1, MANIFEST_SIZE_MAX = 64 << 10 };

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

long layer_open(const char *directory, hostfd *archive)
{
	char *real;
	TRY(given_path_check_new("--layer", directory));
	TRY(given_path_resolve("--layer", directory, &real));
	OWNED_FD manifest_file = HOSTFD_NONE;
	const char *path = lasting_printf("%s/" MANIFEST, directory);
	if (TRY(open_part(directory, real, MANIFEST, &manifest_file)) > MANIFEST_SIZE_MAX)
		return log_failure(-EFBIG, "%s", path);
	struct field manifest =
		field_read_stream(fdopen(hostfd_move(&manifest_file).raw, "r"), path);
	struct field version = field_at(manifest, "version");
	if (field_unsigned(field_required(version), 0) != LAYER_VERSION)
		field_refuse(version, "is not %d: another version of picket made this layer",
			     LAYER_VERSION);
	uint64_t expected = field_unsigned(field_required(field_at(manifest, "size")), 0);
	long size = TRY(open_part(directory, real, ARCHIVE, archive));
	if ((uint64_t)size == expected)
		return 0;
	log_error("--layer %s: " ARCHIVE " has %ld bytes, but was saved with %lu", directory, size,
		  expected);
	return -EBADMSG;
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
	struct new_layer layer = { path };
	layer.directory.raw = (int)TRY(log_failure(make_without_symlinks(real), "--keep %s", path));
	if (flock(layer.directory.raw, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
		log_error("--keep %s: another sandbox is saving a layer there", path);
		return -EBUSY;
	}
	if (has_part(&layer, MANIFEST) ||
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

static long commit(const struct new_layer *layer)
{
	struct stat status;
	TRY(HOST(fsync(layer->archive.raw)));
	TRY(HOST(fstat(layer->archive.raw, &status)));
	OWNED_FD manifest = { (int)TRY(create_part(layer, NEXT_MANIFEST)) };
	TRY(HOST(dprintf(manifest.raw,
			 "{\"version\": %d, \"mediaType\": \"" MEDIA_TYPE "\", \"size\": %ld}\n",
			 LAYER_VERSION, status.st_size)));
	TRY(HOST(fsync(manifest.raw)));
	TRY(HOST(renameat(layer->directory.raw, NEXT_MANIFEST, layer->directory.raw, MANIFEST)));
	return HOST(fsync(layer->directory.raw));
}

long new_layer_commit(struct new_layer *layer)
{
	return log_failure(commit(layer), "--keep %s", layer->path);
}

void new_layer_abandon(struct new_layer *layer)
{
	unlinkat(layer->directory.raw, ARCHIVE, 0);
	unlinkat(layer->directory.raw, NEXT_MANIFEST, 0);
}

static bool is_withheld(struct view *view, const char *path, struct stat *status)
{
	const struct place *place = view_place_of(view, path);
	return place && place->public_only && stat(path, status) == 0 &&
	       !(status->st_mode & S_IROTH);
}

static long put_decoy(struct tar_writer *tar, const char *path, const struct stat *real,
		      const char *text)
{
	struct tar_entry entry = { S_IFREG | (real->st_mode & ACCESSPERMS),
				   .gid = geteuid() == 0 ? real->st_gid : 0,
				   .mtime = time(NULL),
				   .size = (int64_t)strlen(text),
				   .path = path,
				   .target = "" };
	if (tar->file.raw < 0)
		TRY(host_memfd("decoys", 0, &tar->file));
	TRY(tar_put_entry(tar, &entry));
	return tar_put_data(tar, 0, text, strlen(text));
}

// Every user, and no password.
static void describe_users(struct text *shadow)
{
	FILE *users = fopen("/etc/passwd", "re");
	char *line = NULL;
	for (size_t capacity = 0; users && getline(&line, &capacity, users) > 0;)
		if (strchr(line, ':'))
			text_printf(shadow, "%.*s:*:::::::\n", (int)strcspn(line, ":"), line);
	free(line);
	if (users)
		fclose(users);
}

static long put_decoys(struct view *view, struct tar_writer *tar)
{
	struct stat real;
	if (is_withheld(view, "/etc/shadow", &real)) {
		TEXT(shadow, &kernel_account);
		describe_users(&shadow);
		TRY(put_decoy(tar, "/etc/shadow", &real, shadow.data ?: ""));
	}
	if (is_withheld(view, "/etc/sudoers", &real))
		TRY(put_decoy(tar, "/etc/sudoers", &real,
			      "root ALL=(ALL:ALL) ALL\n@includedir /etc/sudoers.d\n"));
	return tar->file.raw < 0 ? 0 : tar_put_end(tar);
}

long layer_of_decoys(struct view *view, hostfd *archive)
{
	struct tar_writer tar = { HOSTFD_NONE };
	long result = put_decoys(view, &tar);
	*archive = tar.file;
	return log_failure(result, "cannot make a blank /etc/shadow");
}
