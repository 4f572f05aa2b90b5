// Landlock's rules, at ABI 6.
//
// A ruleset names the rights that it handles, and grants some of them beneath certain files or on
// certain TCP ports. A copy of it becomes a layer of a domain, which is part of a task's
// credentials. An access needs, from each layer that handles it, a rule on the way from its file up
// to the root. The VFS asks when a file is opened or truncated, and when a name is made or removed.
//
// A stub opens files alone only from a name view, so a domain that would refuse any of those opens
// gets no view (landlock_shows_all). Descriptors that are open already keep their rights, as on
// Linux.
//
// Locking: a layer never changes. A check takes only the dentry cache's lock, to read.
#pragma once

#include "base/domain.h"
#include "base/timer.h"
#include "fs/vfs/mount.h"

enum {
	ACCESS_EXECUTE = 1 << 0,
	ACCESS_WRITE_FILE = 1 << 1,
	ACCESS_READ_FILE = 1 << 2,
	ACCESS_READ_DIR = 1 << 3,
	ACCESS_REMOVE_DIR = 1 << 4,
	ACCESS_REMOVE_FILE = 1 << 5,
	ACCESS_MAKE_CHAR = 1 << 6,
	ACCESS_MAKE_DIR = 1 << 7,
	ACCESS_MAKE_REG = 1 << 8,
	ACCESS_MAKE_SOCK = 1 << 9,
	ACCESS_MAKE_FIFO = 1 << 10,
	ACCESS_MAKE_BLOCK = 1 << 11,
	ACCESS_MAKE_SYM = 1 << 12,
	ACCESS_REFER = 1 << 13,
	ACCESS_TRUNCATE = 1 << 14,
	ACCESS_IOCTL_DEV = 1 << 15,
	ACCESS_ALL = (1 << 16) - 1,
	// Those that mean something for what is no directory.
	ACCESS_OF_FILES = ACCESS_EXECUTE | ACCESS_WRITE_FILE | ACCESS_READ_FILE | ACCESS_TRUNCATE |
			  ACCESS_IOCTL_DEV,
};
enum { ACCESS_BIND_TCP = 1 << 0, ACCESS_CONNECT_TCP = 1 << 1 };
enum { RULES_MAX = 1 << 17 }; // of a ruleset

struct ruleset {
	struct domain domain; // its `outer` is set only in a layer
	struct account *account;
	unsigned handled_files, handled_ports;
	struct tree rules; // by port, or by the address of an inode, which is higher
	size_t rule_count;
	struct timer reaper;
	struct mutex lock; // RANK_INODE; covers the rules until it is a layer
};

struct ruleset *ruleset_new(struct account *account, unsigned files, unsigned ports,
			    unsigned scopes);
// For a file, or if that is NULL a port.
MUST_USE long ruleset_add(struct ruleset *ruleset, struct dentry *dentry, uint16_t port,
			  unsigned access);
// A new domain: a copy of the ruleset on top of `outer`.
MUST_USE long ruleset_enforce(struct account *account, struct ruleset *ruleset,
			      struct domain *outer, struct domain **out);
extern const struct snapshot_kind ruleset_kind;

static inline struct ruleset *ruleset_of(const struct domain *domain)
{
	return ITEM_OF(domain, struct ruleset, domain);
}

// The rights that a domain has there.
unsigned landlock_rights(const struct domain *domain, const struct path *path);

MUST_USE long landlock_check_slowly(const struct domain *domain, const struct path *path,
				    unsigned access);

// For all but an open. 0 or -EACCES.
MUST_USE static inline long landlock_check(const struct cred *cred, const struct path *path,
					   unsigned access)
{
	return likely(!cred->domain) ? 0 : landlock_check_slowly(cred->domain, path, access);
}

unsigned landlock_to_make(mode_t type);
// These two take the directories, and give -EXDEV if a file would gain rights by the move, or may
// not change its directory at all.
MUST_USE long landlock_check_link(const struct cred *cred, const struct path *target,
				  const struct path *to);
MUST_USE long landlock_check_rename(const struct cred *cred, const struct path *from,
				    const struct path *to, const struct rename *rename);
MUST_USE long landlock_check_port(const struct cred *cred, uint16_t port, unsigned access);
// -EPERM if it restricts files, since mounts could then be moved under its rules.
MUST_USE long landlock_check_mounting(const struct cred *cred);
// Whether it may read and list all that lies beneath a root, wherever that is moved.
bool landlock_shows_all(const struct cred *cred, const struct fs_context *fs);
