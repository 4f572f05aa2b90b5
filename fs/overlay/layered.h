// What the parts of the overlay share.
//
// Theory of operation
//
// Unlike in Linux's overlayfs, the upper layer is not a second tree. Each file is one `struct
// layered`, which holds the lower file that it came from, if any. An unchanged one can be freed and
// made again. One that has changed is kept in memory for as long as it has a name.
//
// A directory records only the names in which it differs from its lower one: an entry leads to a
// file, or is a whiteout. So a directory can be renamed, hard links stay linked, and no inode
// number ever changes.
//
// Copy-up has three steps, each taken only when it is needed. A chmod changes the attributes in
// memory. A new extended attribute makes a nameless file in a private tmpfs. The first write copies
// the data there, and open files and mappings move to the copy (copy_up.c).
//
// Locking: a directory's lock covers its entries, and any inode's lock covers its copy-up.
#pragma once

#include "base/tree.h"
#include "fs/changelog/changelog.h"
#include "fs/overlay/overlay.h"
#include "fs/vfs/file.h"

// Above a host's numbers in practice, and still exact as a double, which is how Node compares them.
#define OVERLAY_FIRST_INO (UINT64_C(1) << 52)
enum { XATTR_BYTES_MAX = 64 << 10 };

struct bases {
	struct hash_table by_path;
	struct list list;
	size_t bytes;
	bool has_lost_one;
};

struct overlay {
	struct filesystem fs;
	struct mount *lower;
	struct inode *store; // the tmpfs's root
	struct cred *cred;
	struct layered *root; // weak; it owns the references of `kept`
	_Atomic uint64_t next_ino;
	struct changelog *log;	     // NULL unless its changes are kept
	bool is_ending;		     // so a file that is released has not been removed
	bool keeps_bases;	     // since overlay_mark_unchanged
	int64_t started;	     // when it was made, or its change log was
	_Atomic int64_t detached_at; // by the clock of its files' times

	struct mutex lock;	    // RANK_FILE_STATE; covers the rest
	struct hash_table by_lower; // of layered.hash_node
	struct list kept;	    // of layered.kept_node: those that have changed and have a name
	struct bases bases, reads;  // the second has the version of each file that was read first
};

// What a file has in an overlay with a change log. Under the log's lock.
struct recorded {
	uint64_t id;
	char *origin; // as in struct file_record
	unsigned writers;
	bool is_in_log, has_attrs;
	bool is_as_restored; // its contents are those of the last run
};

struct lower_attr {
	mode_t mode;
	uid_t uid;
	gid_t gid;
	uint32_t nlink;
	struct timespec mtime, ctime;
};

struct layered {
	struct inode inode;
	struct dentry *_Atomic lower; // NULL if the guest made it, so a new directory is opaque
	char *target;		      // of a symlink that the guest made
	struct inode *_Atomic upper;  // has the extended attributes, once it is there
	atomic_bool has_data;	      // `upper` has the contents too, with their size and times
	atomic_bool is_altered;	      // its attributes were set, since overlay_mark_unchanged
	atomic_bool was_mapped;	      // while its data was the lower file's
	atomic_bool was_read;	      // likewise
	bool is_placeholder;	      // made before that and given no contents, as a mount point is
	struct recorded recorded;

	struct lower_attr below; // as last seen; under inode.attr_lock

	// Under overlay.lock.
	struct hash_node hash_node;
	struct list_node kept_node;
	size_t entry_count;	      // the entries that lead here
	bool holds_name;	      // it has been unsettled (lower.c)
	struct layered *unsettled_in; // weak
	struct list_node unsettled_node;
	struct list unsettled;
	struct former_lower *former_lowers;
	struct base digested; // by layered_digest_lower

	// For a directory.
	struct hash_table entries; // of entry.hash_node
	struct tree ordered;	   // of entry.order_node
	uint64_t next_serial;
};

struct entry {
	struct hash_node hash_node;
	struct tree_node order_node; // its key is a serial number
	struct layered *file;	     // weak, since it is kept; NULL for a whiteout
	bool hides_lower;
	bool covers_lower; // the same, but overlay_mark_unchanged leaves it alone
	bool is_changed;   // since overlay_mark_unchanged
	bool is_settled;   // it is the lower name of `file`, which has changed (lower.c)
	char name[];
};

static inline struct layered *layered_of(const struct inode *inode)
{
	return container_of(inode, struct layered, inode);
}

static inline struct overlay *overlay_of(const struct layered *layered)
{
	return container_of(layered->inode.fs, struct overlay, fs);
}

static inline uint64_t lower_hash(const struct inode *lower)
{
	return hash_bytes(NULL, 0, (uintptr_t)lower);
}

// Takes the size and times of `upper`.
static inline void attr_take_contents(struct attr *attr, struct attr upper)
{
	attr->size = upper.size;
	attr->blocks = upper.blocks;
	attr->atime = upper.atime;
	attr->mtime = upper.mtime;
	attr->ctime = timespec_is_after(upper.ctime, attr->ctime) ? upper.ctime : attr->ctime;
}

// overlay.c
MUST_USE long layered_of_lower(struct overlay *overlay, struct dentry *lower, struct inode **out);
MUST_USE long layered_new(struct overlay *overlay, const struct new_inode *spec,
			  struct inode **out);
// After any change. `entries` is how many more lead to it. The caller holds a reference.
void layered_changed(struct layered *layered, int entries);

// names.c
struct entry *entry_find(const struct layered *dir, const char *name);
// Makes an entry for `name` that records its present state: it leads to `present`, or is free if
// that is NULL. This is the only step of a change that can fail, so it comes first.
struct entry *entry_prepare(struct layered *dir, const char *name, struct inode *present);
// Leaves the name to the lower directory. The caller holds a reference to the file.
void entry_discard(struct layered *dir, struct entry *entry);
void entry_point(struct entry *entry, struct layered *file);
void entries_free(struct layered *dir);
long overlay_lookup(struct inode *dir, const struct lookup *lookup, struct inode **out);
long overlay_create(struct inode *dir, const char *name, const struct new_inode *spec,
		    struct inode **out);
long overlay_link(struct inode *dir, const char *name, struct inode *target);
long overlay_remove(struct inode *dir, const char *name, struct inode *victim);
long overlay_rename(const struct rename *rename);

// record.c. All do nothing without a change log, and two belong in a CHANGELOG_BATCH.
MUST_USE long layered_reserve(struct layered *layered, enum log_need kind);
void layered_record(struct layered *layered);
void layered_record_locked(struct layered *layered);
// With its directory and its file.
void entry_record_locked(struct layered *dir, const struct entry *entry);
// Around changes to its contents. The second takes what the first gave, which may be NULL.
MUST_USE long layered_begin_write(struct layered *layered, enum log_need kind,
				  struct layered **out);
void layered_end_write(struct layered **written);
MUST_USE long layered_flush(struct layered *layered);
// On its release.
void layered_record_end(struct layered *layered);

// bases.c. The locked ones belong in a CHANGELOG_BATCH.
// Gives 1 if the path has that base now.
MUST_USE long bases_set(struct overlay *overlay, struct bases *table, const char *path,
			struct base base, bool replaces);
MUST_USE long bases_record_locked(struct overlay *overlay, const char *path, struct base base,
				  bool replaces);
// For a file that has lost that name of a lower directory, or with both NULL is being copied up.
void layered_note_base_locked(struct layered *file, struct layered *dir, const char *name);
// When the guest gets the lower file's contents or target.
void layered_note_read(struct layered *file);
bool layered_is_new_and_unread(struct layered *file);
// Before a change that may give the file a base. It reads the host's.
void layered_digest_lower(struct layered *file);
MUST_USE long bases_visit(struct overlay *overlay, const struct bases *table, base_visitor *visit,
			  void *context);
void bases_free(struct bases *table);

// lower.c
void layered_start_following(struct layered *layered);
void layered_stop_following(struct layered *layered);
// Takes over what the host has changed in the lower file's attributes.
void layered_take_attr(struct layered *layered, const struct attr *now);
MUST_USE long layered_change_lower(struct layered *layered, struct dentry *lower);
// For a file that has changed, with overlay.lock held.
void layered_hold_name_locked(struct layered *layered);
// These need the directory's lock. The first comes before a lookup, and the last before a listing.
MUST_USE long layered_settle(struct layered *dir);
// May discard the entry. `rest` is a lookup's.
void entry_review(struct layered *dir, struct entry *entry, const char *rest);
MUST_USE long layered_review(struct layered *dir);

// save.c
long overlay_snapshot(struct snapshot *s, struct inode *root);

// listing.c
MUST_USE long overlay_open_directory(struct file *file);
// 0 or -ENOTEMPTY, with its lock held.
MUST_USE long layered_check_empty(struct layered *dir);

// copy_up.c. All but the last need the inode's lock.
MUST_USE long layered_make_upper(struct layered *layered);
// The same, without the lower file's extended attributes.
MUST_USE long layered_make_blank_upper(struct layered *layered);
// Copies no more than the first `limit` bytes.
MUST_USE long layered_copy_data(struct layered *layered, int64_t limit);
MUST_USE long overlay_open_regular(struct layered *layered, struct file *file);
