#include "base/account.h"

#include <stdlib.h>
#include <string.h>

#include "base/abi.h"

// The reserve is the top of an account, which data may not take.
#define RESERVE_MAX (128UL << 20)
#define TRIM_MIN (1UL << 20)
#define TRIM_MAX (32UL << 20)
#define SIZE_BITS 56
enum { RESERVE_SHARE = 8, GUARANTEES_IN_RESERVE = 16, TRIM_SHARE = 64 };
enum { SMALL_CLASS_MAX = 16 << 10, CLASS_STEP_MIN = 16 };

// Sits before each allocation, so that freeing needs no arguments.
struct receipt {
	struct account *account;
	size_t size : SIZE_BITS, use : 8;
};

// jemalloc's. Unit tests and sanitizers have another heap.
int mallctl(const char *name, void *old, size_t *old_len, void *fresh, size_t len)
	__attribute__((weak));

struct account kernel_account = { .limit = SIZE_MAX / 2 };

static size_t left_of(size_t whole, size_t used)
{
	return whole - MIN(whole, used);
}

void mem_trim(void)
{
	if (mallctl)
		mallctl("arena.4096.purge", NULL, NULL, NULL, 0); // MALLCTL_ARENAS_ALL
}

// An arena keeps about 200 KiB of its own, so the first few threads share the first.
void mem_choose_arena(void)
{
	enum { ARENAS = 4 };
	static _Atomic uint64_t threads;
	static _Atomic unsigned arenas[ARENAS]; // jemalloc's numbers
	uint64_t nth = threads++;
	unsigned arena = arenas[nth % ARENAS];
	if (!mallctl)
		return;
	if (nth > ARENAS && nth < 2 * ARENAS &&
	    mallctl("arenas.create", &arena, &(size_t){ sizeof arena }, NULL, 0) == 0)
		arenas[nth % ARENAS] = arena;
	mallctl("thread.arena", NULL, NULL, &arena, sizeof arena);
}

// The free bytes on pages that are still in use, for all accounts together.
static size_t heap_stranded(void)
{
	size_t active = 0, allocated = 0, len = sizeof active;
	if (mallctl) {
		mallctl("epoch", NULL, NULL, &(uint64_t){ 1 }, sizeof(uint64_t));
		mallctl("stats.active", &active, &len, NULL, 0);
		mallctl("stats.allocated", &allocated, &len, NULL, 0);
	}
	return left_of(active, allocated);
}

static bool is_large_change(const struct account *account, size_t bytes)
{
	return unlikely(bytes >= TRIM_MIN) && bytes >= MIN(account->limit / TRIM_SHARE, TRIM_MAX);
}

// An account answers for no more of the stranded bytes than it has freed.
static void measure(struct account *account, size_t freed)
{
	account->peak = account->used_when_measured = account->used;
	account->stranded = MIN(account->stranded + freed, heap_stranded());
}

// The heap gives back free pages only while it is in use, and seconds late, but the guest may want
// them at once.
static void trim_if_shrunk(struct account *account)
{
	size_t shrunk = left_of(account->peak, account->used);
	if (!is_large_change(account, shrunk))
		return;
	measure(account, shrunk);
	mem_trim();
}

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
	if (total > atomic_load_explicit(&account->peak, memory_order_relaxed))
		atomic_store_explicit(&account->peak, total, memory_order_relaxed);
	if (account->stranded &&
	    is_large_change(account, left_of(total, account->used_when_measured)))
		measure(account, 0);
	return 0;
}

void account_force(struct account *account, enum account_use use, size_t bytes)
{
	account->used += bytes;
	if (use != USE_OTHER)
		account->used_for[use] += bytes;
}

void account_refund_for(struct account *account, enum account_use use, size_t bytes)
{
	trim_if_shrunk(account); // first, since an empty account may be freed
	if (use != USE_OTHER)
		account->used_for[use] -= bytes;
	CHECK(atomic_fetch_sub(&account->used, bytes) >= bytes);
}

void account_refund(struct account *account, size_t bytes)
{
	account_refund_for(account, USE_OTHER, bytes);
}

static size_t reserve_of(size_t limit)
{
	return MIN(limit / RESERVE_SHARE, RESERVE_MAX);
}

size_t account_capacity(const struct account *account)
{
	size_t limit = READ_ONCE(account->limit);
	return limit - reserve_of(limit);
}

size_t account_room(const struct account *account, enum account_use use)
{
	size_t limit = READ_ONCE(account->limit), reserve = reserve_of(limit);
	size_t used = account->used, own = account->used_for[use];
	size_t room = left_of(limit - reserve, used);
	size_t in_fresh_pages = left_of(room, account->stranded);
	if (use == USE_FILE_DATA || use == USE_NAMES) // small ones can fill the gaps
		room = MAX(in_fresh_pages, MIN(room, ABI_PAGE - 1));
	else // their senders can wait
		room = MIN(in_fresh_pages, left_of(limit / 2, own));
	size_t guaranteed = MIN(left_of(reserve / GUARANTEES_IN_RESERVE, own),
				left_of(limit - reserve / 4, used));
	return MAX(room, guaranteed);
}

size_t account_spare(const struct account *account)
{
	size_t limit = READ_ONCE(account->limit);
	return left_of(limit - reserve_of(limit) / 2, account->used);
}

// The heap has four sizes to each doubling. Of a large block, only the pages in use take memory.
static size_t cost_of(size_t size)
{
	size += sizeof(struct receipt);
	size_t step = (1UL << (63 - __builtin_clzl(size))) / 4;
	return ALIGN_UP(size,
			size > SMALL_CLASS_MAX ? ABI_PAGE : MAX(step, (size_t)CLASS_STEP_MIN));
}

static void *allocate(struct account *account, enum account_use use, size_t size, bool zeroed)
{
	if (size >> SIZE_BITS || account_charge(account, cost_of(size)))
		return NULL;
	size_t whole = sizeof(struct receipt) + size;
	struct receipt *receipt = zeroed ? calloc(1, whole) : malloc(whole);
	if (!receipt) {
		account_refund(account, cost_of(size));
		return NULL;
	}
	if (use != USE_OTHER)
		account->used_for[use] += cost_of(size);
	*receipt = (struct receipt){ account, size, use };
	return receipt + 1;
}

void *mem_alloc(struct account *account, size_t size)
{
	return allocate(account, USE_OTHER, size, true);
}

void *mem_alloc_raw(struct account *account, size_t size)
{
	return allocate(account, USE_OTHER, size, false);
}

void *mem_alloc_data(struct account *account, enum account_use use, size_t size)
{
	return allocate(account, use, size, false);
}

void *mem_alloc_object(struct account *account, enum account_use use, size_t size)
{
	bool fits = size <= account_spare(account) || size <= account_room(account, use);
	return fits ? allocate(account, use, size, true) : NULL;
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
		size_t old_size = ((struct receipt *)old - 1)->size;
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
	struct receipt paid = *receipt;
	free(receipt);
	account_refund_for(paid.account, paid.use, cost_of(paid.size));
}
