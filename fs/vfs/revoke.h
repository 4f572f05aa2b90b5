// Taking back what name views (view.h) show.
//
// Locking: call these under any lock before RANK_VIEWS.
#pragma once

#include "fs/vfs/inode.h"

enum revocation {
	REVOKE_NAME,   // one name in a directory, with all below it
	REVOKE_ATIME,  // after the host may have set that alone
	REVOKE_STATUS, // the inode's times, size and links, and its contents or listing
	REVOKE_ALL,    // its rights too, and so all below it
};

// `name` is for REVOKE_NAME.
void view_revoke(struct inode *inode, enum revocation what, const char *name);

// Revokes, and keeps the inode from being published again until the end of the block. `inode` may
// be NULL.
#define CHANGING(which, what) \
	CLEANUP(change_end) struct inode *PASTE(changing_, __COUNTER__) = change_begin(which, what)

static inline struct inode *change_begin(struct inode *inode, enum revocation what)
{
	if (inode) {
		inode->changers++;
		view_revoke(inode, what, NULL);
	}
	return inode;
}

static inline void change_end(struct inode **inode)
{
	if (*inode)
		(*inode)->changers--;
}

// After anything was read or changed on a volume, and before a guest can know of that.
void views_doubt_volumes(void);
// How many files on volumes are mapped for writing. Nobody hears of those stores, and another mount
// may show the same file. Whoever adds to it then ends the epoch.
extern _Atomic long volume_mappings;

// These three are for fs/vfs, during DCACHE_WRITE.
void views_follow_mounts_locked(const struct mount_ns *ns); // NULL for all
// Someone has left this root.
void views_leave_root_locked(const struct path *root);
void views_forget_cwds_locked(void);
