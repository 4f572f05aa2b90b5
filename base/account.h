// The heap. Every allocation names the account that pays, comes back zeroed, and can fail.
// An account must outlive all that is charged to it.
#pragma once

#include "base/compiler.h"

// What a guest can hoard. None of these may take the last of an account, which is for running
// programs, and each has a little that the others cannot take.
enum account_use {
	USE_OTHER,
	USE_FILE_DATA,
	USE_NAMES,
	USE_PIPES,
	USE_SOCKETS,
	USE_MESSAGES,
	USES
};

struct account {
	size_t limit; // bytes
	_Atomic size_t used;
	// Gaps that it left on pages which the host cannot have back, as last measured.
	_Atomic size_t stranded;
	_Atomic size_t used_when_measured, peak; // the peak is since then
	_Atomic size_t used_for[USES];		 // not kept for USE_OTHER
	_Atomic size_t grown_unchecked;		 // by files, since shared memory was last counted
	// Tests set this to n to fail the nth charge from now; 0 is off.
	_Atomic long fail_after;
};

// Pays for what belongs to no guest, and whose size no guest chooses. It has no limit.
extern struct account kernel_account;

// For resources that are not heap: host files, threads. Gives 0 or -ENOMEM.
MUST_USE long account_charge(struct account *account, size_t bytes);
void account_refund(struct account *account, size_t bytes);

// For memory that is held already, so it cannot be refused.
void account_force(struct account *account, enum account_use use, size_t bytes);
void account_refund_for(struct account *account, enum account_use use, size_t bytes);

// The most that file data can ever take.
size_t account_capacity(const struct account *account);
// How many more bytes of data a use may take. Ask before charging them.
size_t account_room(const struct account *account, enum account_use use);
// What is left when there is no room for data: for names, pipes and sockets themselves, and for a
// stream to go on with.
size_t account_spare(const struct account *account);

void *mem_alloc(struct account *account, size_t size);
// Not zeroed: for data buffers that are filled before they are read.
void *mem_alloc_raw(struct account *account, size_t size);
// The same, and counted for a use. The caller has asked for room.
void *mem_alloc_data(struct account *account, enum account_use use, size_t size);
// Zeroed, counted for a use, and refused when that has no room and nothing is spare.
void *mem_alloc_object(struct account *account, enum account_use use, size_t size);
// `head` bytes and then `count` items. NULL on overflow.
void *mem_alloc_flex(struct account *account, size_t head, size_t count, size_t item);
// Like realloc, and zeroes what it adds. On failure `old` is unchanged.
void *mem_resize(struct account *account, void *old, size_t size);
void *mem_dup(struct account *account, const void *data, size_t size);
char *mem_strdup(struct account *account, const char *string);
void mem_free(void *memory);
// Gives the heap's free pages back to the host now. A large refund does so by itself.
void mem_trim(void);
// For a new thread that will allocate much, so that many such do not wait for each other.
void mem_choose_arena(void);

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
