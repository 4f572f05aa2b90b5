// Delegations: what a stub may do alone with a file that the Sentry holds, as an NFS client may
// with a server's. This file takes rights back when the file changes, for whoever changes it.
// mirror.h ties a delegation to its descriptor.
//
// Locking: delegations_lock is a leaf, so a right can be taken back from anywhere.
#pragma once

#include "fs/vfs/file.h"
#include "platform/stub/published.h"

enum close_right { CLOSE_WITHHELD, CLOSE_GRANTED, CLOSE_DONE };

struct delegation {
	// Under its table's lock.
	int fd;		     // -1 while it is unused
	struct file *closed; // by the stub, and yet to be released
	uint64_t used_at;
	bool has_position;
	int window; // -1 if it has none
	struct readahead {
		uint32_t start, end;
	} readahead; // what was last read, or read ahead
	int64_t size;

	// Changed under delegations_lock.
	struct inode *inode; // weak
	struct list_node inode_node, expiring_node, node;
	struct descriptor *descriptor;
	struct delegated *shared;
	_Atomic uint64_t version; // as in `shared`
	_Atomic enum close_right close;
	atomic_bool is_examined; // for the right to close, since its file last changed
};

// From now on, each change to the inode raises the version.
void delegation_begin(struct delegation *delegation, struct inode *inode,
		      struct descriptor *descriptor, struct delegated *shared);
// Takes everything back but the position. Then `close` says whether the stub has closed it.
void delegation_end(struct delegation *delegation);
void delegation_drop_data(struct delegation *delegation);
// Takes its status back too.
void delegation_expire(struct delegation *delegation);
// The end of the present epoch (base/host_epoch.h) will raise the version too.
void delegation_let_expire(struct delegation *delegation);

struct grant {
	bool may_close;
	const struct statx *status; // these two may be NULL
	const struct extent *data;
};
// False if the version has changed since the caller began to find these out.
bool delegation_grant(struct delegation *delegation, uint64_t version, const struct grant *grant);

void delegations_revoke_all(void);

// A revocation may find that the stub has closed the file already. Releasing it needs more locks,
// so it asks the calling thread to quiesce every process before its syscall returns.
extern _Thread_local bool quiesce_is_due;
