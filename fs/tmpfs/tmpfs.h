// tmpfs: files in the Sentry's heap. A file moves to a host memfd of its own to be mapped. If the
// tmpfs is given a disk, most of its data goes there instead (spill.c).
//
// Locking: it has locks of its own, so an overlay may call its operations with no inode lock held.
#pragma once

#include "base/filter.h"
#include "fs/vfs/file.h"

enum { ABI_F_SEAL_EXEC = 0x20 };

// A filesystem_maker. Options: size, nr_blocks, nr_inodes, mode, uid and gid.
MUST_USE long tmpfs_make(const struct mount_request *request, struct inode **root);

// A nameless file, open for reading and writing, that /proc shows as "/NAME (deleted)".
MUST_USE long tmpfs_file_new(struct account *account, struct cred *cred, const char *name,
			     mode_t mode, bool sealable, struct file **out);
// The same, with its data on `disk` unless that is NULL.
MUST_USE long tmpfs_file_new_on(struct disk *disk, struct account *account, struct cred *cred,
				const char *name, mode_t mode, bool sealable, struct file **out);

// For a regular file of a tmpfs whose disk is kept. After the first, all its data goes at once to
// the disk's file of that number, which outlasts it unless the last is called.
void tmpfs_number_data_file(struct inode *inode, uint64_t number);
// Gives an empty one the size and times of `attr`, or if it `was_written` those of its data file.
MUST_USE long tmpfs_restore(struct inode *inode, const struct attr *attr, bool was_written);
MUST_USE long tmpfs_flush(struct inode *inode);
MUST_USE long tmpfs_remove_data_file(struct inode *inode);

// For a file that was just mapped to be written, up to `end`. Gives whether the filesystem can
// promise room for all the holes. If not, call the next before each page is first touched.
bool tmpfs_promise_pages(struct inode *inode, off_t end);
// Gives how many bytes from `page` on have memory, or -ENOSPC, or -ENXIO past the end. It may be
// called under the inode's lock.
MUST_USE long tmpfs_pay_for_page(struct inode *inode, hostfd memfd, off_t page);
// How many pages of memory a regular file has. It takes only a leaf lock.
size_t tmpfs_count_pages(struct inode *inode);

// Of every regular file whose data is in a tmpfs.
extern const struct file_ops tmpfs_file_ops;

extern const struct filter_rule tmpfs_rules[];

// Saves or loads a file's contents, extended attributes and times.
MUST_USE long tmpfs_snapshot_file(struct snapshot *s, struct inode *inode);
extern const struct snapshot_kind tmpfs_node_kind;
