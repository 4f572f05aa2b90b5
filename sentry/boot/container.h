// A container: a tree of mounts over one gofer, and the namespaces that its processes start in.
#pragma once

#include "base/host.h"
#include "fs/vfs/mount.h"
#include "sentry/boot/spec.h"
#include "sentry/task/task.h"

struct container {
	struct account account;
	struct cred *root; // builds the mounts
	struct gofer_client *gofer;
	struct pid_ns *pids;
	struct namespaces *ns;
	struct fs_context *fs; // at the root
};

// Takes `gofer`. A container lasts as long as the Sentry. Logs the cause of a failure.
MUST_USE long container_new(const struct container_spec *spec, hostfd gofer,
			    struct container **out);
