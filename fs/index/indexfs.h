// indexfs: an unpacked tree, read-only, to be the lower tree of an overlay.
#pragma once

#include "fs/index/index.h"

// `top` is the node that is its root. `dev` is 0 for a device number of its own. Trees that share
// one differ in `level`, which sets their inode numbers apart from each other's, the host's and an
// overlay's.
MUST_USE long indexfs_make(struct index *index, uint32_t top, dev_t dev, unsigned level,
			   struct inode **root);
// Whether the number is of a level above 0, which is an image's.
bool indexfs_is_of_a_layer(uint64_t ino);

// The rest is for a union, which must see whiteouts.

const struct index_node *indexfs_node(const struct inode *inode);
// As lookup, but a whiteout gives 0 and NULL.
MUST_USE long indexfs_find(struct inode *dir, const char *name, struct inode **out);
// 1 if the name is there or is a whiteout, and otherwise 0.
MUST_USE long indexfs_mentions(struct inode *dir, const char *name);
// As readdir.
MUST_USE long indexfs_list(struct inode *dir, struct dir_sink *sink);
// True only the first time for its filesystem.
bool indexfs_mark_warned(struct inode *inode);
