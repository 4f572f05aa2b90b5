// What the mount calls share.
#pragma once

#include "fs/vfs/landlock.h"
#include "sentry/proc/proc.h"
#include "sentry/task/task.h"

// MOUNT_ATTR_ bits that a mount can be given.
#define MOUNT_ATTRIBUTES                                                                \
	(MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC | \
	 MOUNT_ATTR__ATIME | MOUNT_ATTR_NODIRATIME | MOUNT_ATTR_NOSYMFOLLOW)
#define PROPAGATION_FLAGS (MS_SHARED | MS_PRIVATE | MS_SLAVE | MS_UNBINDABLE)

#define MOUNTER(t) (&(struct mounter){ (t)->account, (t)->ns->mount })

static inline long may_mount(struct task *t)
{
	return cred_capable_in(t->cred, t->ns->mount->owner, CAP_SYS_ADMIN)
		       ? landlock_check_mounting(t->cred)
		       : -EPERM;
}

// Linux's mount_too_revealing, for a new mount that has its flags. 0 or -EPERM.
MUST_USE long mount_check_revealing(struct task *t, struct mount *fresh);
// An index into filesystem_types, or -ENODEV.
MUST_USE long filesystem_type_index(const char *name);
// Of fewer than `room` bytes, which is at most ABI_PATH_MAX. A longer one is -EINVAL.
MUST_USE long mount_string_fetch(struct task *t, gaddr at, size_t room, char **out);
// From MOUNT_ATTR_ bits to MOUNT_FLAGS, or -EINVAL.
MUST_USE long mount_flags_of_attributes(uint64_t attributes);
// An O_PATH descriptor that keeps an anonymous namespace.
MUST_USE long detached_tree_install(struct task *t, struct mount_ns *ns, bool closes_on_exec);
