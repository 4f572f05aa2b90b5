// The tree of names that archives are applied to, and that then becomes an index.
//
// Theory of operation
//
// Only names and attributes are in memory: contents have gone to the output as they came. No name
// ever reaches the host, so "..", symlinks and hard links can lead nowhere but into this tree.
//
// A whiteout removes only what earlier archives made, wherever in its own it stands. So each name
// records the last archive that made it or went through it.
//
// Trust: the archives chose the tree, so nothing recurses. Nothing here logs.
#pragma once

#include "base/hash.h"
#include "runtime/unpack/output.h"
#include "sentry/layer/tar.h"

enum { DRAFT_DEPTH_MAX = 2048 };
// A short path can lead through 160 KiB of symlinks, and any number of entries can have it.
enum { DRAFT_FOLLOWED_MAX = 64 << 20 };

// It starts zeroed but for the first two.
struct draft {
	struct output output;
	bool keeps_whiteouts; // it is a layer, and will lie above other trees
	uint32_t archive;     // the caller counts it up for each
	size_t name_count;    // made so far, whether or not they are left
	size_t followed;      // bytes of the symlinks that walks went through
	struct hash_table names;
	struct draft_node *root;
};
MUST_USE long draft_begin(struct draft *draft);
void draft_end(struct draft *draft);

// `contents` is for a regular file. Besides the output's errors, these come from the entry:
//   -EINVAL        it has no proper name, or is a symlink without a target
//   -ENAMETOOLONG  a name passes ABI_NAME_MAX, or the depth DRAFT_DEPTH_MAX
//   -E2BIG         the tree passes INDEX_NAMES_MAX
//   -ENOTDIR       its archive has put another kind of file on the way
//   -ELOOP         too many symlinks are on the way
//   -EMLINK        all the ways together pass DRAFT_FOLLOWED_MAX
//   -ENOLINK       it is a hard link to a directory, or to nothing
MUST_USE long draft_apply(struct draft *draft, const struct tar_entry *entry,
			  struct source *contents);

// Follows symlinks. NULL unless it leads to a regular file.
const struct index_node *draft_find_regular(struct draft *draft, const char *path);
// Comes last.
MUST_USE long draft_write_index(struct draft *draft);

// The rest is shared with draft_index.c.

struct draft_node {
	struct index_node stored; // but that a directory's `nlink` is 1
	char *target;
	uint32_t number;	 // 0 until it is written
	struct draft_node *next; // in the table of nodes

	// For a directory.
	struct draft_node *parent;
	struct list names; // of draft_name.node
	uint32_t depth, subdirectories;
	uint32_t emptied_by; // the last archive that removed all that earlier ones had put here
};

struct draft_name {
	struct hash_node hash_node;
	struct list_node node;
	struct draft_node *dir, *file; // `file` is NULL for a whiteout
	uint32_t archive, kept_by;
	char text[];
};
