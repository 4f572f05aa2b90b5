// The host's files, by absolute paths that a sandbox has helped to choose. Nothing here follows a
// symlink, opens a device, writes to a file that exists, or logs.
#pragma once

#include <sys/stat.h>

#include "base/host.h"

// Gives -ENOTDIR if a file or a symlink is on the way.
MUST_USE long on_host_status(const char *path, struct stat *out);
// Its contents or its target, `status->st_size` bytes to give to mem_free. -ESTALE if it is no
// longer that file.
MUST_USE long on_host_read(const char *path, const struct stat *status, char **out);
// A directory, if `is_directory`, must be empty.
MUST_USE long on_host_remove(const char *path, bool is_directory);
// It may be there already.
MUST_USE long on_host_make_directory(const char *path, mode_t mode);

struct new_file {
	const char *path;
	mode_t mode;	    // S_IFREG or S_IFLNK; of the rest, the umask and set-id bits are taken
	const char *target; // of a symlink
	long (*fill)(hostfd file, void *context);
	void *context;
	// Unless NULL, what the path must still have, with a mode of 0 for nothing. Else -ESTALE.
	const struct stat *expected;
};
// Replaces a regular file or a symlink in one step. The first leaves it its owner and its mode,
// but for the bits that let it be run.
MUST_USE long on_host_put(const struct new_file *file);
// Whether the second is still the first. A ctime says too much, since removing a hard link sets it.
bool on_host_is_same(const struct stat *a, const struct stat *b);
MUST_USE long write_all(hostfd file, const void *data, size_t len);
