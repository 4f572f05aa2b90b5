// Every kind of file and inode, by which a load finds its name. A save refuses one that is missing.
#include "fs/host/host.h"
#include "fs/overlay/overlay.h"
#include "fs/pipe/pipe.h"
#include "fs/tmpfs/tmpfs.h"
#include "fs/vfs/snapshot.h"
#include "sentry/snapshot/snapshot.h"

// clang-format off
const struct snapshot_kind *const snapshot_kinds[] = {
	&layered_kind,
	&plain_inode_kind,
	&tmpfs_node_kind,

	&pipe_end_kind,
	&reopened_kind,
	&stdio_kind,
	NULL,
};
// clang-format on
