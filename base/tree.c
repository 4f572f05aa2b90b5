#include "base/tree.h"

enum { LEFT, RIGHT };

static int height(const struct tree_node *node)
{
	return node ? node->height : 0;
}

static void measure(struct tree *tree, struct tree_node *node)
{
	node->height = 1 + MAX(height(node->child[LEFT]), height(node->child[RIGHT]));
	if (tree->summarise)
		tree->summarise(node);
}

static void replace(struct tree *tree, struct tree_node *old, struct tree_node *with)
{
	struct tree_node *parent = old->parent;
	*(parent ? &parent->child[parent->child[RIGHT] == old] : &tree->root) = with;
	if (with)
		with->parent = parent;
}

static void adopt(struct tree_node *parent, int side, struct tree_node *child)
{
	parent->child[side] = child;
	if (child)
		child->parent = parent;
}

// Lifts the child on `side` into the node's place, and gives it.
static struct tree_node *rotate(struct tree *tree, struct tree_node *node, int side)
{
	struct tree_node *lifted = node->child[side];
	replace(tree, node, lifted);
	adopt(node, side, lifted->child[!side]);
	adopt(lifted, !side, node);
	measure(tree, node);
	measure(tree, lifted);
	return lifted;
}

void tree_refresh(struct tree *tree, struct tree_node *node)
{
	for (; node; node = node->parent) {
		int lean = height(node->child[RIGHT]) - height(node->child[LEFT]);
		if (lean >= -1 && lean <= 1) {
			measure(tree, node);
			continue;
		}
		int side = lean > 0;
		struct tree_node *tall = node->child[side];
		if (height(tall->child[!side]) > height(tall->child[side]))
			rotate(tree, tall, !side);
		node = rotate(tree, node, side);
	}
}

void tree_insert_below(struct tree *tree, struct tree_node *parent, bool after,
		       struct tree_node *node, uint64_t key)
{
	CHECK(node->height == 0);
	*node = (struct tree_node){ .parent = parent, .key = key };
	*(parent ? &parent->child[after] : &tree->root) = node;
	tree_refresh(tree, node);
}

void tree_insert(struct tree *tree, struct tree_node *node, uint64_t key)
{
	struct tree_node *parent = NULL;
	for (struct tree_node *at = tree->root; at; at = at->child[key >= at->key])
		parent = at;
	tree_insert_below(tree, parent, parent && key >= parent->key, node, key);
}

void tree_remove(struct tree *tree, struct tree_node *node)
{
	if (node->height == 0)
		return;
	struct tree_node *changed = node->parent;
	if (node->child[LEFT] && node->child[RIGHT]) {
		struct tree_node *heir = tree_next(node);
		changed = heir->parent == node ? heir : heir->parent;
		replace(tree, heir, heir->child[RIGHT]);
		replace(tree, node, heir);
		adopt(heir, LEFT, node->child[LEFT]);
		adopt(heir, RIGHT, node->child[RIGHT]);
	} else {
		replace(tree, node, node->child[!node->child[LEFT]]);
	}
	*node = (struct tree_node){ .key = node->key };
	tree_refresh(tree, changed);
}

struct tree_node *tree_at_least(const struct tree *tree, uint64_t key)
{
	struct tree_node *best = NULL;
	for (struct tree_node *node = tree->root; node; node = node->child[node->key < key])
		if (node->key >= key)
			best = node;
	return best;
}

struct tree_node *tree_at_most(const struct tree *tree, uint64_t key)
{
	struct tree_node *best = NULL;
	for (struct tree_node *node = tree->root; node; node = node->child[node->key <= key])
		if (node->key <= key)
			best = node;
	return best;
}

struct tree_node *tree_find(const struct tree *tree, uint64_t key)
{
	struct tree_node *node = tree_at_least(tree, key);
	return node && node->key == key ? node : NULL;
}

static struct tree_node *step(const struct tree_node *node, int side)
{
	struct tree_node *next = node->child[side];
	if (next) {
		while (next->child[!side])
			next = next->child[!side];
		return next;
	}
	while (node->parent && node->parent->child[side] == node)
		node = node->parent;
	return node->parent;
}

struct tree_node *tree_next(const struct tree_node *node)
{
	return step(node, RIGHT);
}

struct tree_node *tree_prev(const struct tree_node *node)
{
	return step(node, LEFT);
}
