// What the parts of indexfs share.
#pragma once

#include "fs/index/indexfs.h"

struct indexfs {
	struct filesystem fs;
	struct index *index;
	uint64_t ino_base;
	atomic_bool has_warned;
	struct mutex lock;	 // RANK_FILE_STATE
	struct hash_table files; // of indexed.hash_node, so that hard links share an inode
};

struct indexed {
	struct inode inode;
	struct hash_node hash_node;
	uint32_t number;
	struct index_node node;
	struct file *_Atomic copy; // of contents that are in the index, once they have been mapped
	struct file *_Atomic copy_on_disk; // likewise, if descriptors were short
};

static inline struct indexed *indexed_of(const struct inode *inode)
{
	return container_of(inode, struct indexed, inode);
}

static inline struct indexfs *indexfs_of(const struct inode *inode)
{
	return container_of(inode->fs, struct indexfs, fs);
}

// contents.c
MUST_USE long indexed_open_regular(struct inode *inode, struct file *file);
long indexed_readlink(struct inode *inode, char *buffer);
long indexed_getxattr(struct inode *inode, const char *name, void *value, size_t size);
long indexed_listxattr(struct inode *inode, char *names, size_t size);
