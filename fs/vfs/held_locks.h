// The locks and leases that are held on an inode. For fs/vfs only.
//
// Locking: locks_lock covers every list here. An inode's struct inode_locks stays until it goes.
//          Its `changing` comes first, and is held while record locks or flocks come or go, so that
//          locks_lock need not be while the host takes one.
#pragma once

#include "fs/vfs/locks.h"

struct inode_locks {
	struct list held; // by first byte
	size_t count;
	uint64_t arrivals;
	struct waitq released;
	struct list_node node; // in locked_inodes while `held` is not empty
	const struct inode *inode;

	struct mutex changing; // RANK_INODE; covers the rest
	// What holds on the host all that the guest's owners hold together, or NULL.
	struct host_file *host_ranges, *host_flock;
	struct inode *host_directory;
};

struct held_lock {
	struct list_node node;
	struct file_lock lock;
	uint64_t arrival; // orders the owners by when each came to hold a lock here
	// For a lease that is being broken.
	int wanted_type;
	int64_t break_deadline;
};

extern struct mutex locks_lock;

static inline bool lock_is_range(const struct file_lock *lock)
{
	return lock->kind <= FILE_LOCK_OFD;
}

// Made on first use. NULL without memory.
struct inode_locks *locks_of(struct inode *inode, struct account *account);
// The first takes `fresh`, and the second frees `held`.
void held_add_locked(struct inode_locks *locks, struct held_lock *fresh);
void held_remove_locked(struct inode_locks *locks, struct held_lock *held);

// These need `changing`, and take locks_lock.
MUST_USE long host_lock_acquire(struct inode_locks *locks, struct file *file,
				const struct file_lock *wanted);
// Releases the host's flock, and its locks on these bytes, unless a guest still holds them.
void host_lock_release(struct inode_locks *locks, off_t first, off_t last);
// As lock_test.
MUST_USE long host_lock_test(struct inode_locks *locks, struct file *file,
			     struct file_lock *wanted);
