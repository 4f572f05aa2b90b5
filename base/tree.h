// An intrusive AVL tree ordered by a 64-bit key; equal keys keep the order they came in.
// A zeroed tree is empty.
#pragma once

#include "base/list.h"

struct tree_node {
	struct tree_node *child[2], *parent;
	uint64_t key;
	int height; // 0 while not in a tree
};

struct tree {
	struct tree_node *root;
	// Optional: recomputes what a node caches about its subtree, children first.
	void (*summarise)(struct tree_node *node);
};

void tree_insert(struct tree *tree, struct tree_node *node, uint64_t key);
// For a tree in an order of its own: as the child that `parent` lacks, or as the only node.
void tree_insert_below(struct tree *tree, struct tree_node *parent, bool after,
		       struct tree_node *node, uint64_t key);
// Does nothing to a node that is not in a tree.
void tree_remove(struct tree *tree, struct tree_node *node);
// Summarises from `node` to the root, after a change to what the summary depends on.
void tree_refresh(struct tree *tree, struct tree_node *node);

// Each gives NULL if there is no such node.
struct tree_node *tree_find(const struct tree *tree, uint64_t key);
struct tree_node *tree_at_least(const struct tree *tree, uint64_t key); // the first such
struct tree_node *tree_at_most(const struct tree *tree, uint64_t key);	// the last such
struct tree_node *tree_next(const struct tree_node *node);
struct tree_node *tree_prev(const struct tree_node *node);

// Declares `T *item`. The body may remove that item and then free it, but no other.
#define TREE_FOR_EACH(item, tree, T, member)                                             \
	for (T *item = ITEM_OF(tree_at_least(tree, 0), T, member), *item##_next;         \
	     item && (item##_next = ITEM_OF(tree_next(&item->member), T, member), true); \
	     item = item##_next)
