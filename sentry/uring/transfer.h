// What the operations that move data share: where that lies, and how they repeat.
#pragma once

#include "sentry/uring/request.h"

enum { WRITES = 1, VECTOR = 2, FIXED = 4, ZERO_COPY = 8 };

static inline unsigned kind_of(const struct request *r)
{
	static const uint8_t kinds[ABI_OP_LAST] = {
		[IORING_OP_READV] = VECTOR,
		[IORING_OP_WRITEV] = WRITES | VECTOR,
		[IORING_OP_READ_FIXED] = FIXED,
		[IORING_OP_WRITE_FIXED] = WRITES | FIXED,
		[ABI_OP_READV_FIXED] = VECTOR | FIXED,
		[ABI_OP_WRITEV_FIXED] = WRITES | VECTOR | FIXED,
		[IORING_OP_WRITE] = WRITES,
		[IORING_OP_SEND] = WRITES,
		[IORING_OP_SENDMSG] = WRITES | VECTOR,
		[IORING_OP_RECVMSG] = VECTOR,
		[IORING_OP_SEND_ZC] = WRITES | ZERO_COPY,
		[IORING_OP_SENDMSG_ZC] = WRITES | VECTOR | ZERO_COPY,
	};
	return kinds[r->sqe.opcode];
}

static inline bool selects_buffer(const struct request *r)
{
	return r->sqe.flags & IOSQE_BUFFER_SELECT;
}

static inline struct buffer_group *group_of(const struct request *r)
{
	return group_find(r->ring, r->sqe.buf_group);
}

static inline bool is_bundle(const struct request *r)
{
	return (r->sqe.opcode == IORING_OP_SEND || r->sqe.opcode == IORING_OP_RECV) &&
	       r->sqe.ioprio & ABI_RECVSEND_BUNDLE && selects_buffer(r);
}

// Sets r->total. For a request that selects a buffer, that is the most it wants, or 0.
MUST_USE long request_stage_iovecs(struct task *t, struct request *r, __u64 *address, size_t count);
// With VECTOR, `data` has the address and the count of iovecs.
MUST_USE long request_hold_fixed_buffer(struct task *t, struct request *r, struct span data);
// Where a request without iovecs has its data. A provided buffer is not consumed yet.
MUST_USE long request_find_buffer(struct task *t, struct request *r, struct span *out);
void request_consume_buffer(struct task *t, struct request *r, size_t used);
// Posts each result of a multishot request or a bundle of sends, until it has to wait or end.
long request_repeat(struct task *t, struct request *r, operation_step *attempt);
