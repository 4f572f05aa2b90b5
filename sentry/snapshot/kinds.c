// Every kind of file and inode, by which a load finds its name. A save refuses one that is missing.
#include "fs/fuse/fuse.h"
#include "fs/host/host.h"
#include "fs/overlay/overlay.h"
#include "fs/overlayfs/overlayfs.h"
#include "fs/pipe/pipe.h"
#include "fs/tmpfs/tmpfs.h"
#include "fs/vfs/landlock.h"
#include "fs/vfs/snapshot.h"
#include "sentry/aio/aio.h"
#include "sentry/cgroup/cgroup.h"
#include "sentry/landlock/calls.h"
#include "sentry/mman/userfaultfd.h"
#include "sentry/mount/save.h"
#include "sentry/namespace/save.h"
#include "sentry/notify/inotify.h"
#include "sentry/perf/perf.h"
#include "sentry/poll/event_file.h"
#include "sentry/proc/proc.h"
#include "sentry/seccomp/listener.h"
#include "sentry/snapshot/snapshot.h"
#include "sentry/socket/socket.h"
#include "sentry/tty/tty.h"
#include "sentry/uring/uring.h"

// clang-format off
const struct snapshot_kind *const snapshot_kinds[] = {
	&cgroup_dir_kind,
	&cgroup_file_kind,
	&devpts_node_kind,
	&devpts_root_kind,
	&fuse_node_kind,
	&layered_kind,
	&merged_kind,
	&mqueue_directory_kind,
	&mqueue_kind,
	&ns_inode_kind,
	&plain_inode_kind,
	&proc_node_kind,
	&tmpfs_node_kind,

	&aio_ring_kind,
	&attachment_kind,
	&cgroup_text_kind,
	&device_program_kind,
	&detached_tree_kind,
	&epoll_kind,
	&eventfd_kind,
	&inotify_kind,
	&mount_context_kind,
	&perf_event_kind,
	&listener_file_kind,
	&pidfd_kind,
	&pipe_end_kind,
	&proc_text_kind,
	&pty_master_kind,
	&reopened_kind,
	&ruleset_file_kind,
	&signalfd_kind,
	&socket_file_kind,
	&stdio_kind,
	&timerfd_kind,
	&tty_file_kind,
	&tun_file_kind,
	&userfaultfd_kind,
	&uring_kind,

	&ruleset_kind,
	NULL,
};
// clang-format on
