#include "base/account.h"

#include <stdlib.h>
#include <string.h>

// Sits before each allocation, so that freeing needs no arguments.
struct receipt {
	struct account *account;
	size_t charged;
};

struct account kernel_account = { .limit = SIZE_MAX / 2 };

long account_charge(struct account *account, size_t bytes)
{
	if (unlikely(atomic_load_explicit(&account->fail_after, memory_order_relaxed) > 0) &&
	    atomic_fetch_sub(&account->fail_after, 1) == 1)
		return -ENOMEM;
	size_t used = atomic_load_explicit(&account->used, memory_order_relaxed);
	size_t total;
	do {
		if (add_overflows(used, bytes, &total) || total > account->limit)
			return -ENOMEM;
	} while (!atomic_compare_exchange_weak(&account->used, &used, total));
	return 0;
}

void account_refund(struct account *account, size_t bytes)
{
	CHECK(atomic_fetch_sub(&account->used, bytes) >= bytes);
}

static void *allocate(struct account *account, size_t size, bool zeroed)
{
	size_t charged;
	if (add_overflows(size, sizeof(struct receipt), &charged) ||
	    account_charge(account, charged))
		return NULL;
	struct receipt *receipt = zeroed ? calloc(1, charged) : malloc(charged);
	if (!receipt) {
		account_refund(account, charged);
		return NULL;
	}
	*receipt = (struct receipt){ account, charged };
	return receipt + 1;
}

void *mem_alloc(struct account *account, size_t size)
{
	return allocate(account, size, true);
}

void *mem_alloc_raw(struct account *account, size_t size)
{
	return allocate(account, size, false);
}

void *mem_alloc_flex(struct account *account, size_t head, size_t count, size_t item)
{
	size_t size;
	if (mul_overflows(count, item, &size) || add_overflows(size, head, &size))
		return NULL;
	return mem_alloc(account, size);
}

void *mem_resize(struct account *account, void *old, size_t size)
{
	void *fresh = mem_alloc(account, size);
	if (fresh && old) {
		size_t old_size = ((struct receipt *)old - 1)->charged - sizeof(struct receipt);
		memcpy(fresh, old, MIN(size, old_size));
		mem_free(old);
	}
	return fresh;
}

void *mem_dup(struct account *account, const void *data, size_t size)
{
	void *copy = mem_alloc_raw(account, size);
	return copy && size ? memcpy(copy, data, size) : copy;
}

char *mem_strdup(struct account *account, const char *string)
{
	return mem_dup(account, string, strlen(string) + 1);
}

void mem_free(void *memory)
{
	if (!memory)
		return;
	struct receipt *receipt = (struct receipt *)memory - 1;
	account_refund(receipt->account, receipt->charged);
	free(receipt);
}
