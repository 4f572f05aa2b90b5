// Reading and writing the calling task's memory.
//
// Trust:   another guest thread can change it at any time. Copy in once, check the copy.
// Locking: each takes RANK_MM, and none waits for the stub.
#pragma once

#include "base/abi.h"
#include "base/iobuf.h"
#include "platform/layout.h"

struct task;

// All or -EFAULT. A small write may be sent with the reply, and so land only as the call returns.
MUST_USE long copy_in(struct task *t, void *dst, gaddr src, size_t len);
MUST_USE long copy_out(struct task *t, gaddr dst, const void *src, size_t len);
// For bytes that are no syscall's result: a write in the reply can only fail as that call's EFAULT.
MUST_USE long copy_out_now(struct task *t, gaddr dst, const void *src, size_t len);
// Lands the writes so far, for when another thread may look before this call returns.
void copy_flush(struct task *t);

// io_uring copies a request's arguments as it is submitted, and calls the handler later. Meanwhile
// the copy lies at this address, where no guest has memory. It holds only what the guest gave, and
// is no more trusted.
#define STAGED_AT GUEST_TOP
extern _Thread_local struct staged_arguments {
	char *bytes;
	size_t len;
	bool writes_at_once; // they do not wait for a reply
} staged_arguments;

// Gives the length, or -ENAMETOOLONG if no NUL is among the first `size` bytes (all are copied).
MUST_USE long copy_string_in(struct task *t, char *dst, gaddr src, size_t size);
// A struct that grows between Linux versions: pads with zeros, or -E2BIG if the rest is not zero.
MUST_USE long copy_struct_in(struct task *t, void *dst, size_t size, gaddr src, size_t guest_size);

// Linux's access_ok: the range is in the lower half, mapped or not.
bool guest_range_is_valid(gaddr start, size_t len);

// At most ABI_RW_MAX bytes of it.
struct iobuf iobuf_of_guest(struct task *t, gaddr start, size_t len);

// An iobuf over a guest's iovec array. Declare it with GUEST_IOVECS.
struct guest_iovecs {
	struct iobuf buf;
	struct span few[8], *many;
};
MUST_USE long guest_iovecs_fetch(struct task *t, gaddr array, size_t count,
				 struct guest_iovecs *out);
void guest_iovecs_free(struct guest_iovecs *iovecs);
#define GUEST_IOVECS(name) CLEANUP(guest_iovecs_free) struct guest_iovecs name = { .many = NULL }
