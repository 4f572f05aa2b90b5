#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/account.h"
#include "base/host.h"

enum { FIRST_GROWTH = 8 };

// Drawn on first use, so that the gofer and the Sentry do not share one.
static uint64_t secret_seed(void)
{
	static _Atomic uint64_t seed;
	uint64_t known = atomic_load_explicit(&seed, memory_order_relaxed);
	if (likely(known))
		return known;
	uint64_t drawn;
	host_random(&drawn, sizeof drawn);
	drawn |= 1;
	return atomic_compare_exchange_strong(&seed, &known, drawn) ? drawn : known;
}

uint64_t hash_bytes(const void *data, size_t len, uint64_t salt)
{
	return XXH3_64bits_withSeed(data, len, secret_seed() + salt * XXH_PRIME64_1);
}

static struct hash_node **bucket(struct hash_table *table, uint64_t hash)
{
	return table->buckets ? &table->buckets[hash & table->mask] : &table->only;
}

static void link_node(struct hash_table *table, struct hash_node *node)
{
	node->next = *bucket(table, node->hash);
	*bucket(table, node->hash) = node;
}

// The buckets are small beside the items, which their accounts pay for. If there is no memory
// for more buckets, the chains just grow longer.
static void grow(struct hash_table *table)
{
	size_t size = (table->mask + 1) * (table->buckets ? 2 : 2 * FIRST_GROWTH);
	struct hash_table grown = { .buckets = NEW_ARRAY(&kernel_account, struct hash_node *, size),
				    .mask = size - 1,
				    .count = table->count };
	if (!grown.buckets)
		return;
	for (size_t i = 0; i <= table->mask; i++)
		for (struct hash_node *node = *bucket(table, i), *next; node; node = next) {
			next = node->next;
			link_node(&grown, node);
		}
	mem_free(table->buckets);
	*table = grown;
}

void hash_insert(struct hash_table *table, struct hash_node *node, uint64_t hash)
{
	if (++table->count > FIRST_GROWTH && table->count > table->mask)
		grow(table);
	node->hash = hash;
	link_node(table, node);
}

void hash_remove(struct hash_table *table, struct hash_node *node)
{
	struct hash_node **link = bucket(table, node->hash);
	while (*link != node) {
		CHECK(*link);
		link = &(*link)->next;
	}
	*link = node->next;
	if (--table->count == 0) {
		mem_free(table->buckets);
		*table = (struct hash_table){ 0 };
	}
}

static struct hash_node *seek(struct hash_node *node, uint64_t hash)
{
	while (node && node->hash != hash)
		node = node->next;
	return node;
}

struct hash_node *hash_first(const struct hash_table *table, uint64_t hash)
{
	return seek(*bucket((struct hash_table *)table, hash), hash);
}

struct hash_node *hash_next(const struct hash_node *node)
{
	return seek(node->next, node->hash);
}
