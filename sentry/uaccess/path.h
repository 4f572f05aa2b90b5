// Pathnames that a task passes to syscalls.
#pragma once

#include "fs/vfs/file.h"
#include "fs/vfs/path.h"

struct task;

// Relative to the task's working directory.
struct pathname pathname_of(struct task *t, const char *text);

// A pathname copied from the guest, with the directory that it is relative to.
struct guest_path {
	struct pathname name;
	struct file *directory; // NULL for AT_FDCWD or an absolute name
	char text[ABI_PATH_MAX];
};
// `at_flags` matters only for AT_EMPTY_PATH: without it, an empty name is -ENOENT.
MUST_USE long guest_path_fetch(struct task *t, int dirfd, gaddr text, unsigned at_flags,
			       struct guest_path *out);
// Makes `dirfd` its start even if it is absolute.
MUST_USE long guest_path_start_at(struct task *t, int dirfd, struct guest_path *path);
void guest_path_free(struct guest_path *path);
// Leaves the 4 KiB of text uninitialised.
#define GUEST_PATH(variable)              \
	UNZEROED CLEANUP(guest_path_free) \
	struct guest_path variable;       \
	(variable).directory = NULL

// The WALK_ flags for AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH.
unsigned walk_flags_of(unsigned at_flags);
// Fetches and resolves.
MUST_USE long guest_path_resolve(struct task *t, int dirfd, gaddr text, unsigned at_flags,
				 struct path *out);
// The path of a descriptor that is not O_PATH.
MUST_USE long fd_resolve(struct task *t, int fd, struct path *out);
