// Advisory locks and leases. They hold within the sandbox. The locks of a file that is shared with
// the host are repeated there, so they hold against the host and other sandboxes too.
#pragma once

#include "base/filter.h"
#include "fs/vfs/file.h"

enum file_lock_kind {
	FILE_LOCK_POSIX, // a byte range that a descriptor table owns
	FILE_LOCK_OFD,	 // a byte range that an open file owns
	FILE_LOCK_FLOCK,
	FILE_LOCK_LEASE,
};

struct file_lock {
	enum file_lock_kind kind;
	int type; // F_RDLCK, F_WRLCK or F_UNLCK
	const void *owner;
	pid_t pid;	   // as the first pid namespace numbers it
	off_t first, last; // both included; INT64_MAX is the end of the file
};

// Takes or gives up a lock. Gives -EAGAIN if it conflicts and may not wait.
MUST_USE long lock_set(struct file *file, const struct file_lock *wanted, bool wait);
// Replaces *wanted by a lock that conflicts with it, or sets its type to F_UNLCK.
MUST_USE long lock_test(struct file *file, struct file_lock *wanted);
// What closing any descriptor of the file does to the POSIX locks of `owner`.
void locks_release_owner(struct file *file, const void *owner);
void locks_release_file(struct file *file);

// The file must have an owner, to be told when the lease is to be broken.
MUST_USE long lease_set(struct file *file, int type, pid_t pid);
int lease_get(struct file *file);
// Before an open with these flags: waits until no lease is in its way.
MUST_USE long leases_break(struct inode *inode, int open_flags);

// The text of /proc/locks.
void locks_show(struct text *out);

extern const struct filter_rule lock_rules[];
