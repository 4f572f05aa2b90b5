// What the files of tmpfs share.
//
// Locking: tmpfs.lock covers all entries and extended attributes. A regular file's inode.lock
//          covers its contents, and is held whenever its size changes.
#pragma once

#include <sys/sysmacros.h>

#include "fs/disk/disk.h"
#include "fs/tmpfs/extents.h"
#include "fs/tmpfs/tmpfs.h"

// What each entry adds to the size of a directory, as on Linux.
#define TMPFS_ENTRY_SIZE 20L
#define WRITE_SEALS (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)
enum { BLOCKS_PER_PAGE = ABI_PAGE / S_BLKSIZE };

struct tmpfs {
	struct filesystem fs;
	struct disk *disk; // or NULL; its quota then stands in for `pages`
	struct page_quota pages;
	_Atomic size_t promised_pages; // the sum of its files'
	_Atomic size_t inode_limit, inode_count;
	_Atomic uint64_t last_ino;
	struct mutex lock; // RANK_FILE_STATE
};

struct tmpfs_directory {
	struct hash_table by_name;
	struct tree by_position;
	off_t last_position;
};

struct on_disk {
	struct disk_file *file;
	size_t pages;	       // those paid for
	size_t promised_pages; // those of them that are still holes
	off_t reserved_end;    // how far fallocate has reached, which may be past its size
	bool is_dense;	       // it has every page up to its size, and none beyond
	bool was_mapped;       // so it is emptied before it is removed: a stub may still hold it
	bool is_unchecked;     // its size is what an earlier run recorded
	int64_t written_at;    // its mtime, when we last looked
};

// With `slot` or `on_disk`, the other places are empty.
struct tmpfs_contents {
	uint64_t number;  // of its data file, if that is kept; else 0
	bool is_restored; // so even an empty one may have a data file
	bool is_shared;	  // a stub has mapped `on_disk`, and may write to it
	struct disk_slot *slot;
	struct on_disk *_Atomic on_disk;
	size_t budgeted_pages;		 // in disk.heap_pages
	struct extents extents;		 // with a memfd, what has yet to move there
	struct host_file *_Atomic memfd; // NULL while it is in the heap
	struct host_file *read_only;
	off_t heap_end;		   // the memfd has the bytes from here on; 0 unless a move failed
	size_t memfd_pages;	   // those charged for
	size_t promised_pages;	   // holes that a mapping may fill unseen
	_Atomic size_t paid_pages; // by tmpfs_pay_for_page, since we last looked
	int64_t memfd_written_at;  // its mtime, when we last looked
	struct list_node memfd_node;
	unsigned seals;
};

struct tmpfs_node {
	struct inode inode;
	struct list xattrs;
	size_t xattr_bytes;
	union {
		struct tmpfs_directory directory;
		struct tmpfs_contents contents;
		char *target;
	};
};

static inline struct tmpfs_node *node_of(struct inode *inode)
{
	return container_of(inode, struct tmpfs_node, inode);
}

static inline struct tmpfs *tmpfs_of(const struct inode *inode)
{
	return container_of(inode->fs, struct tmpfs, fs);
}

static inline struct tmpfs_contents *contents_of(struct inode *inode)
{
	return &node_of(inode)->contents;
}

static inline bool extents_are_dense(struct inode *inode)
{
	const struct extents *extents = &contents_of(inode)->extents;
	return extents->pages == pages_in((size_t)inode->attr.size) &&
	       extents_next_hole(extents, 0) >= inode->attr.size;
}

// spill.c and on_disk.c. All but the release operation need the inode's lock.
void spill_on_close(struct file *file);
// Puts the file where a range of it can be filled.
MUST_USE long spill_before_filling(struct inode *inode, off_t start, off_t end);
MUST_USE long spill_to_own_file(struct inode *inode);
// For a file on disk that is not kept and was never mapped.
MUST_USE long spill_back_to_heap(struct inode *inode);
// Does nothing to a file without a slot.
MUST_USE long spill_unpack(struct inode *inode);
// After its extents have changed.
void spill_count_heap(struct inode *inode);
MUST_USE long packed_read(struct inode *inode, struct iobuf *buf, off_t pos);
void packed_drop(struct inode *inode);
// The caller records the new size.
MUST_USE long on_disk_read(struct inode *inode, struct iobuf *buf, off_t pos);
MUST_USE long on_disk_write(struct inode *inode, struct iobuf *buf, off_t pos);
MUST_USE long on_disk_seek(struct inode *inode, off_t offset, int whence);
MUST_USE long on_disk_allocate(struct inode *inode, int mode, off_t start, off_t end);
MUST_USE long on_disk_truncate(struct inode *inode, off_t size);
MUST_USE long on_disk_map(struct inode *inode, bool may_write, struct host_file **out);
// Shows a write through a mapping in the file's times.
void on_disk_refresh(struct inode *inode);
// Takes the size of a restored file from the host, which may have lost its end in a power cut.
MUST_USE long on_disk_check(struct inode *inode);
void on_disk_drop(struct inode *inode);

// Needs no lock.
MUST_USE long memfd_map(struct inode *inode, bool may_write, struct host_file **out);
// Moves what a file with a memfd still has in the heap. Refresh afterwards.
MUST_USE long memfd_finish_move(struct tmpfs_contents *contents);
// Pays for the holes that filling a range could close. Refresh afterwards.
MUST_USE long memfd_prepay(struct tmpfs_contents *contents, off_t start, off_t end);
// These do nothing to a file without a memfd. Settling counts its pages anew, and with
// `take_times` shows a write through a mapping in the file's times.
void memfd_refresh_locked(struct inode *inode, bool take_times);
MUST_USE long memfds_refresh(struct filesystem *fs); // all of them; hold no inode's lock
void memfd_drop(struct inode *inode);

#define TMPFS_XATTR_OPS \
	.getxattr = tmpfs_getxattr, .setxattr = tmpfs_setxattr, .listxattr = tmpfs_listxattr
long tmpfs_getxattr(struct inode *inode, const char *name, void *value, size_t size);
long tmpfs_setxattr(struct inode *inode, const char *name, const void *value, size_t size,
		    int flags);
long tmpfs_listxattr(struct inode *inode, char *names, size_t size);
void tmpfs_xattrs_free(struct tmpfs_node *node);

extern const struct inode_ops tmpfs_directory_ops, tmpfs_regular_ops;

// With no link yet, other than a directory's own ".".
MUST_USE long tmpfs_node_new(struct tmpfs *tmpfs, const struct new_inode *spec, struct inode **out);
// The end of every release operation.
void tmpfs_node_free(struct inode *inode);
long tmpfs_sync(struct file *file, bool data_only);
// Sets the access time, as the file's mount wants it.

// For save.c.
#define TMPFS_NAMELESS_DEV makedev(0, 1)
struct tmpfs *tmpfs_new_unlimited(struct account *account, struct user_ns *owner);
// Moves *position to the next entry, and lends its inode and name. NULL at the end.
struct inode *tmpfs_entry_after(struct inode *dir, off_t *position, const char **name);
// Removes each entry whose inode nothing else holds, with all below it.
void tmpfs_remove_unused(struct inode *dir);
long tmpfs_snapshot(struct snapshot *s, struct inode *root);
