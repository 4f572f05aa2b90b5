// Moving data between an iobuf and a host descriptor, and the rest of what is done to host files.
#pragma once

#include "base/host.h"
#include "base/iobuf.h"
#include "fs/vfs/inode.h"

// As a position: the descriptor's own, which then moves.
#define HOST_POSITION ((off_t)-1)

// `flags` are preadv2's. Each stops at the first short transfer.
MUST_USE long host_read(hostfd fd, struct iobuf *buf, off_t pos, int flags);
MUST_USE long host_write(hostfd fd, struct iobuf *buf, off_t pos, int flags);
// In one host call, so that nobody else's write lands inside it. `account` pays for the copy.
MUST_USE long host_write_whole(struct account *account, hostfd fd, struct iobuf *buf, off_t pos,
			       int flags);
// The same at the file's end, and sets *pos to where that was. It uses the descriptor's offset.
MUST_USE long host_append(struct account *account, hostfd fd, struct iobuf *buf, off_t *pos);
// What closing it would give. NFS and FUSE report failed writes there.
MUST_USE long host_flush(hostfd fd);
// Starts to read a range into the host's page cache. A `len` of 0 is up to the end.
void host_read_ahead(hostfd fd, off_t offset, off_t len);

MUST_USE long host_status(hostfd fd, struct stat *out);
// Copies all but the numbers and the owner, which our user namespace hides.
void attr_from_host(struct attr *attr, const struct stat *status);
// The guest's number for a host device: the same for all its mounts, and none of the Sentry's.
dev_t dev_from_host(uint64_t dev);
