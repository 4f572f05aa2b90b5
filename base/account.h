// The heap. Every allocation names the account that pays, comes back zeroed, and can fail.
// An account must outlive all that is charged to it.
#pragma once

#include "base/compiler.h"

struct account {
	size_t limit; // bytes
	_Atomic size_t used;
	// Tests set this to n to fail the nth charge from now; 0 is off.
	_Atomic long fail_after;
};

// Pays for what belongs to no guest, and whose size no guest chooses. It has no limit.
extern struct account kernel_account;

// For resources that are not heap: host files, threads. Gives 0 or -ENOMEM.
MUST_USE long account_charge(struct account *account, size_t bytes);
void account_refund(struct account *account, size_t bytes);

void *mem_alloc(struct account *account, size_t size);
// Not zeroed: for data buffers that are filled before they are read.
void *mem_alloc_raw(struct account *account, size_t size);
// `head` bytes and then `count` items. NULL on overflow.
void *mem_alloc_flex(struct account *account, size_t head, size_t count, size_t item);
// Like realloc, and zeroes what it adds. On failure `old` is unchanged.
void *mem_resize(struct account *account, void *old, size_t size);
void *mem_dup(struct account *account, const void *data, size_t size);
char *mem_strdup(struct account *account, const char *string);
void mem_free(void *memory);

static inline void mem_freep(void *pointer)
{
	mem_free(*(void **)pointer);
}

// Frees a plain allocation at the end of the scope: SCRATCH char *name = mem_alloc(...);
#define SCRATCH CLEANUP(mem_freep)

#define NEW(account, T) ((T *)mem_alloc(account, sizeof(T)))
#define NEW_ARRAY(account, T, n) ((T *)mem_alloc_flex(account, 0, n, sizeof(T)))
#define NEW_FLEX(account, T, member, n) \
	((T *)mem_alloc_flex(account, sizeof(T), n, sizeof(((T *)0)->member[0])))
