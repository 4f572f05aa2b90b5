// What the parts of overlayfs share.
//
// Theory of operation
//
// Each file is a `struct merged`, which holds the dentries that it stands for in the layers: one
// for a non-directory, and any number for a directory. All else is in the layers themselves, where
// engines read and write it. A removed lower name is a whiteout in the upper layer, and an opaque
// directory hides those below it. A change that takes several steps is prepared in the work
// directory, and one rename then shows it.
//
// The layers are reached through the VFS, on private mounts and with the mounter's credentials. So
// a task can do only what both it and the mounter may do, and whoever looks at a layer directly
// sees each change. Changing a layer of a mounted overlay gives undefined results, but is safe.
//
// Locking: a directory's lock covers its names, and a file's copy_lock covers its copy-up and its
//          removal. Both come before the locks of the layers.
#pragma once

#include "fs/overlayfs/overlayfs.h"
#include "fs/vfs/file.h"
#include "fs/vfs/path.h"

enum { LOWERS_MAX = 500, STACK_DEPTH_MAX = 2 };

struct layer {
	struct mount *mount;
	uint64_t ino_salt; // tells its numbers from those of other filesystems
};

struct overlayfs {
	struct filesystem fs;
	struct cred *cred;
	bool has_user_xattrs;
	char *options;	     // as /proc shows them
	struct layer upper;  // its mount is NULL if there is none
	struct dentry *work; // on that mount

	struct mutex lock;	    // RANK_FILE_STATE; covers the two tables
	struct hash_table by_upper; // of merged.upper_node: non-directories, for their hard links
	struct tree origins;	    // of origin.node

	size_t lower_count;
	struct layer lowers[];
};

// A file that was copied up keeps the number that it had below.
struct origin {
	struct tree_node node; // its key is the copy's number
	uint64_t ino;
};

// A file in one layer.
struct real {
	const struct layer *layer;
	struct dentry *dentry;
};

struct merged {
	struct inode inode;
	struct mutex copy_lock;	      // RANK_STACKED_INODE
	struct dentry *_Atomic upper; // set once
	struct hash_node upper_node;
	bool is_entered;	 // in overlayfs.by_upper
	atomic_bool is_opaque;	 // it has been emptied, to be replaced
	atomic_bool has_no_name; // it was removed; set under copy_lock
	struct merged *parent;	 // where it is to be copied up to; NULL if it came with `upper`
	char *name;
	size_t lower_count;
	struct real lowers[]; // topmost first
};

static inline struct merged *merged_of(const struct inode *inode)
{
	return container_of(inode, struct merged, inode);
}

static inline struct overlayfs *overlayfs_of(const struct merged *merged)
{
	return container_of(merged->inode.fs, struct overlayfs, fs);
}

static inline size_t merged_lower_count(const struct merged *merged)
{
	return merged->is_opaque ? 0 : merged->lower_count;
}

// Borrowed, as are the paths below.
static inline struct real merged_top(const struct merged *merged)
{
	struct dentry *upper = merged->upper;
	return upper ? (struct real){ &overlayfs_of(merged)->upper, upper } : merged->lowers[0];
}

static inline struct path real_path(struct real real)
{
	return (struct path){ real.layer->mount, real.dentry };
}

static inline struct path upper_path(const struct overlayfs *overlay, struct dentry *dentry)
{
	return (struct path){ overlay->upper.mount, dentry };
}

static inline bool is_whiteout(const struct inode *inode)
{
	return inode_type(inode) == S_IFCHR && !inode->attr.rdev;
}

// mount.c
// With no layers yet, and room for so many lower ones.
struct overlayfs *overlayfs_new(struct account *account, struct cred *cred, size_t lower_count);
// Once it has its layers.
MUST_USE long overlayfs_make_root(struct overlayfs *overlay, struct inode **out);
const char *overlayfs_xattr_prefix(const struct overlayfs *overlay);

// merged.c
// What a lookup has found. All is borrowed.
struct found {
	struct merged *parent;
	const char *name;
	struct dentry *upper;
	const struct real *lowers;
	size_t lower_count;
};
MUST_USE long merged_get(struct overlayfs *overlay, const struct found *found, struct inode **out);
// Takes the reference, and `origin`, which may be NULL.
void merged_set_upper(struct merged *merged, struct dentry *upper, struct origin *origin);
// After a change to its mode, owner or links in the upper layer.
void merged_refresh(struct merged *merged);
// The number that a layer's file is shown with.
uint64_t overlayfs_ino(struct overlayfs *overlay, const struct layer *layer, uint64_t ino);
void overlayfs_forget_origin(struct overlayfs *overlay, uint64_t ino);
bool overlayfs_owns_xattr(const struct overlayfs *overlay, const char *name);

// lookup.c
// Leaves *out NULL for a miss.
MUST_USE long layer_lookup(const struct overlayfs *overlay, struct dentry *dir, const char *name,
			   struct dentry **out);
long merged_lookup(struct inode *dir, const struct lookup *lookup, struct inode **out);
// Gives 1 if the name would show a lower file, were it free in the upper layer.
MUST_USE long merged_has_lower(const struct merged *dir, const char *name);

// upper.c
// A name in the upper layer or the work directory. Both are borrowed.
struct upper_name {
	struct dentry *dir;
	const char *text;
};
// A NULL text is O_TMPFILE. The file belongs to the ids in `spec`. `out` may be NULL.
MUST_USE long upper_create(struct overlayfs *overlay, struct upper_name name,
			   const struct new_inode *spec, struct dentry **out);
MUST_USE long upper_create_whiteout(struct overlayfs *overlay, struct upper_name name);
MUST_USE long upper_link(struct overlayfs *overlay, struct upper_name name, struct dentry *target);
MUST_USE long upper_rename(struct overlayfs *overlay, struct upper_name from, struct upper_name to,
			   unsigned flags);
// A directory goes with the files in it.
MUST_USE long upper_remove(struct overlayfs *overlay, struct upper_name name);
MUST_USE long upper_clear_whiteouts(struct overlayfs *overlay, struct dentry *dir);
MUST_USE long upper_set_opaque(struct overlayfs *overlay, struct dentry *dir);
MUST_USE long upper_setattr(struct overlayfs *overlay, struct dentry *file,
			    const struct attr_change *change);

// A name in the work directory. What has it at the end of the block is removed.
struct temporary {
	struct overlayfs *overlay;
	struct upper_name name;
	char text[24];
};
void temporary_begin(struct temporary *temporary, struct overlayfs *overlay);
void temporary_end(struct temporary *temporary);
// Renames it.
MUST_USE long temporary_install(struct temporary *temporary, struct upper_name name,
				unsigned flags);
#define TEMPORARY(variable, overlay)                      \
	CLEANUP(temporary_end) struct temporary variable; \
	temporary_begin(&variable, overlay)

// copy_up.c. Copies no more than the first `limit` bytes.
MUST_USE long merged_copy_up(struct merged *merged, int64_t limit);

// names.c
long merged_create(struct inode *dir, const char *name, const struct new_inode *spec,
		   struct inode **out);
long merged_link(struct inode *dir, const char *name, struct inode *target);
long merged_remove(struct inode *dir, const char *name, struct inode *victim);
long merged_rename(const struct rename *rename);

// listing.c
struct listed {
	struct hash_node name_node;
	struct tree_node node; // its key is its position
	uint64_t ino;
	mode_t type;
	bool is_whiteout;
	char name[];
};
struct names {
	struct hash_table by_name;
	struct tree entries;
};
void names_free(struct names *listing);
#define NAMES(name) CLEANUP(names_free) struct names name = { .entries = { NULL } }
// Adds the names that it does not have yet.
MUST_USE long names_add(struct names *listing, struct overlayfs *overlay, struct real dir);
MUST_USE long merged_open_directory(struct file *file);
// 0 or -ENOTEMPTY.
MUST_USE long merged_check_empty(struct merged *dir);

// file.c
// With the mounter's rights.
MUST_USE long real_open(struct overlayfs *overlay, struct real real, int flags, bool is_unseen,
			struct file **out);
MUST_USE long merged_open_regular(struct file *file);
