// What can be done to a pathname, with Linux's permission checks in Linux's order.
//
// Locking: call these with no lock held.
#pragma once

#include <fcntl.h>

#include "fs/vfs/mount.h"

// Who asks, and for which name. All is borrowed.
struct pathname {
	struct account *account;
	struct cred *cred;
	struct fs_context *fs;
	const struct path *start; // for a relative name; NULL is the working directory
	const char *text;
	unsigned resolve;    // openat2's RESOLVE_ flags
	struct mount_ns *ns; // whose mount points cannot be removed; NULL for those of all
};

enum {
	WALK_FOLLOW = 1 << 0, // a symlink at the end
	WALK_DIRECTORY = 1 << 1,
	WALK_EMPTY = 1 << 2, // "" names the start
};

// Evaluates a call that walks and then acts, again if the name had changed in between.
#define AGAIN_IF_STALE(call)                                                        \
	({                                                                          \
		long result_ = (call);                                              \
		for (int left_ = 3; unlikely(result_ == -ESTALE) && left_; left_--) \
			result_ = (call);                                           \
		result_;                                                            \
	})

MUST_USE long path_resolve(const struct pathname *name, unsigned walk_flags, struct path *out);
MUST_USE long path_stat(const struct pathname *name, unsigned walk_flags, struct attr *out,
			struct path *found);

// Gives open's flags without those that have no effect, or -EINVAL.
MUST_USE long open_flags_normalise(int flags);
// `flags` are open's. The umask is applied to `mode`.
MUST_USE long path_open(const struct pathname *name, int flags, mode_t mode, struct file **out);
// The same for a file that a walk has found. Only the account and the cred of `name` count.
MUST_USE long path_open_found(const struct pathname *name, const struct path *path, int flags,
			      struct file **out);
// A regular file that the caller may execute, on a mount that allows it. Nothing can write to it
// (-ETXTBSY) until it is released or file_allow_write is called. If the file seems to have
// writers, `settle` is called first.
MUST_USE long path_open_exec(const struct pathname *name, unsigned walk_flags, void (*settle)(void),
			     struct file **out);

// mkdir, mknod or symlink, by the type in `mode`. `out` may be NULL.
MUST_USE long path_create(const struct pathname *name, mode_t mode, dev_t rdev, const char *target,
			  struct path *out);
// The same for one filesystem that calls another. The owner in `spec` is left to the credentials. A
// NULL text is O_TMPFILE in the start, and without an fs_context there is no umask.
MUST_USE long path_make(const struct pathname *name, struct new_inode spec, struct path *out);
MUST_USE long path_link(const struct path *target, const struct pathname *name);
MUST_USE long path_unlink(const struct pathname *name);
MUST_USE long path_rmdir(const struct pathname *name);
// Gives the error, if any, of the walk to the directory that the name is in.
MUST_USE long path_check_parent(const struct pathname *name);
MUST_USE long path_rename(const struct pathname *from, const struct pathname *to, unsigned flags);

// chmod, chown, truncate and utimes, with their rules on ownership and set-id bits.
MUST_USE long path_setattr(const struct path *path, const struct cred *cred,
			   const struct attr_change *change);
// As access(2), for the holder of `cred`.
MUST_USE long path_access(const struct path *path, const struct cred *cred, int access);
// FS_IOC_SETFLAGS.
MUST_USE long path_set_flags(const struct path *path, const struct cred *cred, unsigned flags);
// As the holder of `cred` is shown them. `path` may be NULL if the mount does not matter.
struct file_status file_status_of(const struct cred *cred, const struct attr *attr,
				  const struct path *path);
MUST_USE long path_statfs(const struct path *path, struct statfs *out);
