// A container: a tree of mounts over one gofer, and the namespaces that its processes start in.
#pragma once

#include "base/host.h"
#include "fs/vfs/mount.h"
#include "sentry/boot/spec.h"
#include "sentry/layer/stack.h"
#include "sentry/task/cgroup.h"

struct launched;

enum { MEMBER_LINKS_MAX = 32 };

// After its last reference, it is kept until nothing is charged to its account.
struct container {
	struct ref ref;
	struct list_node retired_node;
	struct account account; // which also tells its tasks from others
	struct container_cgroup cgroup;
	struct fork_server *fork_server; // NULL for the first, which shares the Sentry's cgroup
	pid_t first_thread; // of a member: the Sentry's thread that starts all its others
	struct cred *root;  // of its user namespace; builds the mounts
	uint64_t dropped_capabilities;
	struct gofer_client *gofer;
	struct disk *disk; // NULL if all that it writes is held in memory
	struct stack layers;
	struct changelog *log; // only while its mounts are made, and if its disk is kept
	struct pid_ns *pids;
	atomic_bool is_in_pod;	 // another container has shared its Sentry
	atomic_bool is_restored; // and still frozen

	struct mutex lock; // RANK_LEAF; covers the rest, which are NULL once its init has exited
	struct namespaces *ns;
	struct fs_context *fs;	     // at the root
	struct launched *init;	     // weak
	int links[MEMBER_LINKS_MAX]; // the indexes of the first interfaces that it has brought, or
				     // 0
};
DECLARE_REF(container)

// Takes `gofer`. `beside` is the one that it shares namespaces with, or NULL. Logs the cause of a
// failure.
MUST_USE long container_new(const struct container_spec *spec, hostfd gofer,
			    struct container *beside, struct container **out);
// In `changes`, 0 keeps a limit and -1 lifts it.
void container_change_limits(struct container *container, struct limits changes);
// With a reference; NULL once it has stopped.
struct namespaces *container_namespaces(struct container *container);
