// Namespaces as files: what /proc/PID/ns leads to, and setns takes.
#pragma once

#include "base/text.h"
#include "fs/vfs/mount.h"

struct task;

enum ns_kind { NS_USER, NS_MOUNT, NS_UTS, NS_IPC, NS_NET, NS_PID, NS_CGROUP, NS_PID_FOR_CHILDREN };

// Each gives -ENOENT once the task has exited. The name is such as "uts:[4026531838]".
MUST_USE long ns_handle_name(struct task *of, enum ns_kind kind, struct text *out);
MUST_USE long ns_handle_path(struct account *account, struct task *of, enum ns_kind kind,
			     struct path *out);
