// An intrusive hash table that grows. A zeroed table is empty, and insertion cannot fail.
#pragma once

#include "base/list.h"

struct hash_node {
	struct hash_node *next;
	uint64_t hash;
};

struct hash_table {
	struct hash_node **buckets; // NULL while `only` serves as the one bucket
	struct hash_node *only;
	size_t mask, count;
};

// xxhash with a secret seed, so that a guest cannot choose collisions. `salt` is the rest of the
// key, such as a parent's address.
uint64_t hash_bytes(const void *data, size_t len, uint64_t salt);

void hash_insert(struct hash_table *table, struct hash_node *node, uint64_t hash);
// The buckets are freed with the last node.
void hash_remove(struct hash_table *table, struct hash_node *node);
struct hash_node *hash_first(const struct hash_table *table, uint64_t hash);
struct hash_node *hash_next(const struct hash_node *node);

// Declares `T *item` and visits the items with this hash; the body compares the key.
#define HASH_FOR_EACH(item, table, hash, T, member)                       \
	for (T *item = ITEM_OF(hash_first(table, hash), T, member); item; \
	     item = ITEM_OF(hash_next(&item->member), T, member))
