// Every kind of file and inode, by which a load finds its name. A save refuses one that is missing.
#include "fs/host/host.h"
#include "fs/overlay/overlay.h"
#include "fs/pipe/pipe.h"
#include "fs/tmpfs/tmpfs.h"
#include "fs/vfs/snapshot.h"
#include "sentry/namespace/save.h"
#include "sentry/notify/inotify.h"
#include "sentry/poll/event_file.h"
#include "sentry/proc/proc.h"
#include "sentry/snapshot/snapshot.h"

// clang-format off
const struct snapshot_kind *const snapshot_kinds[] = {
	&layered_kind,
	&ns_inode_kind,
	&plain_inode_kind,
	&proc_node_kind,
	&tmpfs_node_kind,

	&epoll_kind,
	&eventfd_kind,
	&inotify_kind,
	&pidfd_kind,
	&pipe_end_kind,
	&proc_text_kind,
	&reopened_kind,
	&signalfd_kind,
	&stdio_kind,
	&timerfd_kind,
	NULL,
};
// clang-format on
