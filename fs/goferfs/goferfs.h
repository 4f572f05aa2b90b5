// goferfs: a gofer's export. The gofer resolves names; we read, write and map the files ourselves.
#pragma once

#include "fs/goferfs/client.h"
#include "fs/vfs/inode.h"

struct goferfs_spec {
	struct account *account;
	struct gofer_client *client; // must outlive the filesystem
	uint32_t export;	     // its index in the gofer's list
	bool writable;
	// Names, misses and attributes are kept for an epoch (base/host_epoch.h). Otherwise each
	// walk checks with the host, or with its reports.
	bool cached;
	bool exclusive; // with `cached`: nothing else changes it, so they are kept for good
};

// The root may be a file. Makes one request, and gives -ENOTCONN if the gofer could not start.
MUST_USE long goferfs_make(const struct goferfs_spec *spec, struct inode **root);

// Makes a GOFER_CONNECT or GOFER_LISTEN. -EOPNOTSUPP unless the inode is a socket on a volume.
MUST_USE long goferfs_open_socket(struct inode *inode, enum gofer_op op, int type, hostfd *out);

// How many descriptors of closed files may be kept, by all exports together. Call it at the start.
void goferfs_allow_descriptors(size_t count);
// Closes those. True if there were any.
bool close_idle_descriptors(void);

// How many names guests have removed, in all exports, of files that they had not made.
long goferfs_removal_count(void);
// True if one of those had that name or that size, and seldom otherwise.
bool goferfs_may_have_removed(const char *name, int64_t size);
