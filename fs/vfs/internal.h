// What the files of the VFS share, and nobody else needs.
#pragma once

#include "fs/vfs/file.h"
#include "fs/vfs/path.h"
#include "fs/vfs/revoke.h"

// The dentry cache. A function that gives a dentry gives a reference, and may give a miss.
struct dentry *dentry_new_root(struct account *account, struct inode *inode, const char *name);
struct dentry *dentry_new_unlinked(struct dentry *dir, struct inode *inode, const char *name);
// Borrowed. NULL unless it is cached and good enough for the walk with this serial, or with none.
// `horizon` is from lookup_horizon, before the serial was drawn.
struct dentry *dentry_find_locked(struct dentry *dir, const char *name, size_t len, uint64_t serial,
				  uint64_t horizon);
bool dentry_is_within_locked(const struct dentry *dentry, const struct dentry *top);
// These need the lock of the directory's inode.
MUST_USE long dentry_fetch(struct dentry *dir, const struct lookup *lookup, struct dentry **out);
// What the name led to when it was last looked up, however long ago. NULL for a miss.
struct dentry *dentry_recall(struct dentry *dir, const char *name);
// `serial` is from before the change.
MUST_USE long dentry_created(struct dentry *dir, const char *name, struct inode *inode,
			     uint64_t serial, struct dentry **out);
void dentry_forget(struct dentry *dir, const char *name);
// Forgets the entries that nothing holds and the host has no say in. False if there were none.
bool dcache_forget_local(void);
// One more of those is about to be cached.
void dcache_note_local(void);
// Takes `name`, which is allocated. With `other`, an exchange, that gets `other_name`.
void dentry_renamed(struct dentry *moved, struct dentry *dir, char *name, struct dentry *other,
		    char *other_name);

// If the host has moved this directory within its mount, gives true and the new path.
bool path_relocate(const struct path *path, struct path *out);
void fs_context_relocate_cwd(struct fs_context *fs);

// Goes on to whatever is mounted on `path`.
void path_descend_locked(struct path *path);
// Every fs_context, for pivot_root.
extern struct list fs_contexts;

enum last_kind { LAST_NAME, LAST_DOT, LAST_DOT_DOT, LAST_ROOT };

// Where a walk stopped. Declare it with WALK_END.
struct walk_end {
	struct path path;
	uint64_t serial;
	bool fresh; // the filesystem was asked about `path` during the walk
	// Set when `path` is the directory of the last component.
	enum last_kind kind;
	bool trailing_slash, name_too_long;
	char name[ABI_NAME_MAX + 1];
};

static inline void walk_end_free(struct walk_end *end)
{
	path_put(&end->path);
}

#define WALK_END(variable)              \
	UNZEROED CLEANUP(walk_end_free) \
	struct walk_end variable;       \
	(variable).path = (struct path) \
	{                               \
		NULL, NULL              \
	}

enum {
	WALK_PARENT = 1 << 8, // stop before the last component
	WALK_CREATE = 1 << 9, // the same if it is missing, and give WALK_MISSING
};
enum { WALK_MISSING = 1 };
MUST_USE long path_walk(const struct pathname *name, unsigned flags, int open_flags,
			struct walk_end *end);

// Whether the last component can be made without asking the filesystem about it first.
bool name_is_likely_free(const struct walk_end *end, const struct cred *cred);
// Makes the last component of a walk, or a nameless file if `nameless`. Fills in the owner.
MUST_USE long entry_create(const struct pathname *name, const struct walk_end *end, bool nameless,
			   struct new_inode *spec, struct path *out);

// Under fs.protected_symlinks, as the last component.
bool may_follow_link(const struct inode *dir, const struct inode *link, const struct cred *cred);

// -ETXTBSY while a program runs from it.
MUST_USE long inode_add_writer(struct inode *inode);
bool may_keep_setgid(const struct inode *inode, const struct cred *cred, gid_t gid);
// Clears the set-id bits and file capabilities that a write by `cred` clears.
MUST_USE long path_drop_setid(const struct path *path, const struct cred *cred);

// For an open that a stub has made earlier, when there was no watch to tell and no lease to break.
MUST_USE long file_open_late(struct account *account, struct cred *cred, const struct path *path,
			     int flags, struct file **out);
// With operations that do nothing.
struct file *file_new(struct account *account, struct cred *cred, const struct path *path,
		      int flags);
// Opens one that file_new made, unseen by watches and leases. A memfd's own file is not `counted`.
MUST_USE long file_open_again(struct file *file, bool counted);

// Borrowed: the mount of a path that is in no directory.
struct mount *anonymous_mount(const struct inode *inode);
// Borrowed, as is the second: a given mount of the tree that has this top, or NULL.
struct dentry *dentry_top(struct dentry *dentry);
struct mount *mount_given_with_top(struct mount_ns *ns, const struct dentry *top);
