// Finding the file that a request names. Every request goes through here, and nothing here follows
// a symlink, leaves an export, or opens anything but a regular file or a directory.
#pragma once

#include <sys/stat.h>

#include "gofer/server.h"

#define SET_ID_BITS (S_ISUID | S_ISGID)

// A file held by an O_PATH descriptor, so that a rename cannot put another in its place.
struct target {
	hostfd fd;
	bool borrowed;
	struct statx status;
};

// Relative to our working directory, /proc/self/fd: for calls that take no O_PATH descriptor.
struct link {
	char path[12];
};
struct link link_to(hostfd fd);
// Where a file is in our own mount namespace.
MUST_USE long own_path_of(hostfd file, char out[ABI_PATH_MAX]);
// Where the host has a file of an export.
enum { HOST_PATH_SIZE = 2 * ABI_PATH_MAX };
MUST_USE long host_path_of(hostfd file, char out[HOST_PATH_SIZE]);

void target_close(struct target *target);
#define TARGET(name) CLEANUP(target_close) struct target name = { .fd = HOSTFD_NONE }

// Each fills a target that is empty or closed.
MUST_USE long target_of_request(const struct gofer_request *request, struct target *out);
// Of the first `len` bytes of a valid path.
MUST_USE long target_of_path(uint32_t export, const char *path, size_t len, struct target *out);
// The directory that holds `path`. *name is its last component. Of the status, only the mount is
// filled in.
MUST_USE long target_of_parent(uint32_t export, const char *path, const char **name,
			       struct target *out);
MUST_USE long target_of_child(const struct target *directory, const char *name, struct target *out);
// The same, but open for reading. Any error but -ENOENT says only that the above must be used.
MUST_USE long target_of_regular_child(const struct target *directory, const char *name,
				      struct target *out);
// Takes fd, of a regular file that has just been made.
MUST_USE long target_of_new_file(hostfd fd, struct target *out);
MUST_USE long target_refresh(struct target *target);

// Until target_drop_anchors, this thread takes these `len` bytes of a path for `directory`, so that
// the host cannot swap it between a check and its use. Takes the target, and borrows the path. A
// request has at most three: its two handles', and one of its own.
void target_anchor(uint32_t export, const char *path, size_t len, struct target *directory);
void target_drop_anchors(void);
// As an O_PATH descriptor.
MUST_USE long open_beneath(hostfd directory, const char *path);

// statfs's, or 0 if it is unknown. `name` is "" for `at` itself.
long filesystem_type(const struct statx *status, hostfd at, const char *name);
// Whether only this kernel changes such a filesystem, and by no other way than through its mounts.
bool is_local_filesystem(long type);
// On such a one, or on one that is read-only or made of layers: inotify hears of every change.
bool target_is_local(const struct target *target);

// -EACCES for a file on procfs, where we would be serving our own memory and the host's processes.
// Unless we serve an engine, also for sysfs and the kernel's other filesystems.
MUST_USE long target_admit(const struct target *target);
// `access` is O_RDONLY, O_WRONLY or O_RDWR. Regular files only.
MUST_USE long target_open(const struct target *target, int access, hostfd *out);
// For reading, of a file that the request's path has just led to.
MUST_USE long target_open_again(const struct target *target, const struct gofer_request *request,
				hostfd *out);
// Before a file's contents may change: drops its set-id bits and capabilities, unless we serve an
// engine. The host does not on a write through a mapping.
MUST_USE long target_disarm(struct target *target);

MUST_USE long status_at(hostfd directory, const char *name, struct statx *out);
// As the guest is to see the file `name`, which is "" for `at` itself.
struct gofer_attrs attrs_of(const struct statx *status, hostfd at, const char *name);
MUST_USE long target_put_attrs(const struct target *target, struct writer *w);
