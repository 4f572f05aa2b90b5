// The containers, the heap and the buffers of base/.
#include <stdlib.h>
#include <string.h>

#include "base/account.h"
#include "base/hash.h"
#include "base/iobuf.h"
#include "base/text.h"
#include "base/tree.h"
#include "tests/support/cmocka.h"

enum { ITEMS = 500, STEPS = 5000 };

struct item {
	struct tree_node in_tree;
	struct hash_node in_table;
	size_t subtree_size;
	int arrival; // 0 while it is in neither
};

static struct item *item_of(const struct tree_node *node)
{
	return ITEM_OF(node, struct item, in_tree);
}

static size_t size_of(const struct tree_node *node)
{
	return node ? item_of(node)->subtree_size : 0;
}

static int height_of(const struct tree_node *node)
{
	return node ? node->height : 0;
}

static void count_subtree(struct tree_node *node)
{
	item_of(node)->subtree_size = 1 + size_of(node->child[0]) + size_of(node->child[1]);
}

static bool comes_before(const struct item *a, const struct item *b)
{
	return a->in_tree.key != b->in_tree.key ? a->in_tree.key < b->in_tree.key
						: a->arrival < b->arrival;
}

static void assert_well_formed(const struct tree *tree, size_t count)
{
	const struct item *last = NULL;
	size_t seen = 0;
	TREE_FOR_EACH(item, tree, struct item, in_tree) {
		struct tree_node *const *child = item->in_tree.child;
		assert_true(!last || comes_before(last, item));
		assert_ptr_equal(item_of(tree_prev(&item->in_tree)), last);
		assert_true(abs(height_of(child[0]) - height_of(child[1])) <= 1);
		assert_int_equal(item->in_tree.height,
				 1 + MAX(height_of(child[0]), height_of(child[1])));
		assert_int_equal(item->subtree_size, 1 + size_of(child[0]) + size_of(child[1]));
		last = item;
		seen++;
	}
	assert_int_equal(seen, count);
}

static void assert_searches_match(const struct tree *tree, const struct item *items, uint64_t key)
{
	const struct item *above = NULL, *below = NULL;
	for (const struct item *item = items; item < items + ITEMS; item++) {
		if (!item->arrival)
			continue;
		if (item->in_tree.key >= key && (!above || comes_before(item, above)))
			above = item;
		if (item->in_tree.key <= key && (!below || comes_before(below, item)))
			below = item;
	}
	assert_ptr_equal(item_of(tree_at_least(tree, key)), above);
	assert_ptr_equal(item_of(tree_at_most(tree, key)), below);
	assert_ptr_equal(item_of(tree_find(tree, key)),
			 above && above->in_tree.key == key ? above : NULL);
}

static void a_tree_stays_ordered_balanced_and_summarised(void **state)
{
	static struct item items[ITEMS];
	struct tree tree = { .summarise = count_subtree };
	unsigned seed = 1;
	size_t count = 0;
	for (int step = 1; step <= STEPS; step++) {
		struct item *item = &items[rand_r(&seed) % ITEMS];
		tree_remove(&tree, &item->in_tree);
		count += item->arrival ? -1 : 1;
		item->arrival = item->arrival ? 0 : step;
		if (item->arrival)
			tree_insert(&tree, &item->in_tree, (uint64_t)rand_r(&seed) % ITEMS);
		assert_well_formed(&tree, count);
		assert_searches_match(&tree, items, (uint64_t)rand_r(&seed) % ITEMS);
	}
	TREE_FOR_EACH(item, &tree, struct item, in_tree)
		tree_remove(&tree, &item->in_tree);
	assert_null(tree.root);
}

// Items share a hash in threes.
static uint64_t hash_of(size_t index)
{
	index /= 3;
	return hash_bytes(&index, sizeof index, 0);
}

static void fill_and_empty_a_table(bool short_of_memory)
{
	struct item items[ITEMS] = { 0 };
	struct hash_table table = { 0 };
	size_t used = kernel_account.used;
	for (size_t i = 0; i < ITEMS; i++) {
		kernel_account.fail_after = short_of_memory;
		hash_insert(&table, &items[i].in_table, hash_of(i));
	}
	kernel_account.fail_after = 0;
	assert_int_equal(!table.buckets, short_of_memory);
	for (size_t i = 0; i < ITEMS; i++) {
		size_t found = 0, end = MIN(i - i % 3 + 3, (size_t)ITEMS);
		HASH_FOR_EACH(item, &table, hash_of(i), struct item, in_table) {
			assert_in_range(item - items, i, end - 1);
			found++;
		}
		assert_int_equal(found, end - i);
		hash_remove(&table, &items[i].in_table);
	}
	assert_null(hash_first(&table, hash_of(0)));
	assert_int_equal(kernel_account.used, used);
}

static void a_hash_table_finds_what_it_holds_even_if_it_cannot_grow(void **state)
{
	fill_and_empty_a_table(false);
	fill_and_empty_a_table(true);
	assert_int_not_equal(hash_bytes("name", 4, 1), hash_bytes("name", 4, 2));
}

static void an_account_refuses_what_is_over_its_limit_or_overflows(void **state)
{
	struct account account = { .limit = 1000 };
	assert_int_equal(account_charge(&account, 1000), 0);
	assert_int_equal(account_charge(&account, 1), -ENOMEM);
	assert_int_equal(account_charge(&account, SIZE_MAX), -ENOMEM);
	account_refund(&account, 1000);
	assert_null(mem_alloc(&account, 1000));
	assert_null(mem_alloc(&account, SIZE_MAX));
	assert_null(mem_alloc_flex(&account, 0, SIZE_MAX / 2 + 2, 2));
	assert_null(mem_alloc_flex(&account, SIZE_MAX, 1, 2));
	assert_int_equal(account.used, 0);
}

static void resizing_keeps_the_contents_and_zeroes_the_rest(void **state)
{
	struct account account = { .limit = 1000 };
	char *bytes = mem_strdup(&account, "abc");
	assert_null(mem_resize(&account, bytes, 1000));
	bytes = mem_resize(&account, bytes, 8);
	assert_memory_equal(bytes, "abc\0\0\0\0", 8);
	bytes = mem_resize(&account, bytes, 2);
	assert_memory_equal(bytes, "ab", 2);
	mem_free(bytes);
	assert_int_equal(account.used, 0);
}

static void text_grows_across_every_boundary(void **state)
{
	struct account account = { .limit = 1 << 20 };
	for (int width = 1; width < 1100; width++) {
		TEXT(text, &account);
		text_append(&text, "<", 1);
		text_printf(&text, "%*d", width, 7);
		text_append(&text, ">", 1);
		assert_int_equal(text.len, width + 2);
		assert_string_equal(text.data + width, "7>");
	}
	assert_int_equal(account.used, 0);
}

static void text_that_failed_keeps_what_it_had(void **state)
{
	struct account account = { .limit = 1000 };
	TEXT(text, &account);
	text_printf(&text, "kept");
	text_printf(&text, "%2000d", 0);
	text_append(&text, "late", 4);
	assert_true(text.failed);
	assert_string_equal(text.data, "kept");
	assert_int_equal(text.len, 4);
}

static void an_iobuf_crosses_spans_in_both_directions(void **state)
{
	char first[3], second[4], copy[8] = "";
	const struct span spans[] = { { 0, 0 },
				      { (uintptr_t)first, sizeof first },
				      { 0, 0 },
				      { (uintptr_t)second, sizeof second } };
	struct iobuf buf = { .spans = spans, .left = 7 };
	assert_int_equal(iobuf_write(&buf, "abcdefghi", 9), 7);
	assert_int_equal(iobuf_write(&buf, "j", 1), 0);
	iobuf_rewind(&buf, 6);
	assert_int_equal(iobuf_skip(&buf, 1), 1);
	assert_int_equal(iobuf_zero(&buf, 2), 2);
	iobuf_rewind(&buf, buf.done);
	assert_int_equal(iobuf_read(&buf, copy, sizeof copy), 7);
	assert_memory_equal(copy, "ab\0\0efg", 7);
}

// The owner is where its memory ends.
static size_t copy_until_the_fault(void *owner, uint64_t address, void *local, size_t len,
				   enum copy_direction direction)
{
	return MIN(len, *(uint64_t *)owner - address);
}

static void an_iobuf_stops_at_a_fault(void **state)
{
	uint64_t end = 100000;
	char bytes[16] = "";
	struct iobuf buf = { copy_until_the_fault, &end, .only = { 0, 200000 }, .left = 200000 };
	assert_int_equal(iobuf_zero(&buf, 150000), end);
	assert_int_equal(iobuf_zero(&buf, 1), -EFAULT);
	iobuf_rewind(&buf, 5);
	assert_int_equal(iobuf_read(&buf, bytes, sizeof bytes), 5);
	assert_int_equal(iobuf_write(&buf, bytes, sizeof bytes), -EFAULT);
	assert_int_equal(buf.done, end);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_tree_stays_ordered_balanced_and_summarised),
		cmocka_unit_test(a_hash_table_finds_what_it_holds_even_if_it_cannot_grow),
		cmocka_unit_test(an_account_refuses_what_is_over_its_limit_or_overflows),
		cmocka_unit_test(resizing_keeps_the_contents_and_zeroes_the_rest),
		cmocka_unit_test(text_grows_across_every_boundary),
		cmocka_unit_test(text_that_failed_keeps_what_it_had),
		cmocka_unit_test(an_iobuf_crosses_spans_in_both_directions),
		cmocka_unit_test(an_iobuf_stops_at_a_fault),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
