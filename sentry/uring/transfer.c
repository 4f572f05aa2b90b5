// Reads, writes and splices, and what sends and receives have in common with them.
#include "sentry/uring/transfer.h"

#include <sys/uio.h>

#include "sentry/socket/socket.h"
#include "sentry/task/sleep.h"

#define OWN_POSITION UINT64_MAX

enum { SHOTS_PER_RUN = 32 }; // then other requests have their turn

long request_stage_iovecs(struct task *t, struct request *r, __u64 *address, size_t count)
{
	if (count > ABI_IOV_MAX || (selects_buffer(r) && count > 1))
		return -EINVAL;
	TRY(request_stage(t, r, address, count * sizeof(struct span)));
	for (size_t i = 1; i <= count; i++) {
		struct span span;
		memcpy(&span, r->staged + r->staged_len - i * sizeof span, sizeof span);
		if (span.len > INT64_MAX)
			return -EINVAL;
		r->total = MIN(r->total + span.len, ABI_RW_MAX);
	}
	return 0;
}

static bool lies_within(struct span part, struct span whole)
{
	uint64_t offset = part.address - whole.address;
	return offset <= whole.len && part.len <= whole.len - offset;
}

long request_hold_fixed_buffer(struct task *t, struct request *r, struct span data)
{
	if (!r->resources[1])
		r->resources[1] = table_get(r->ring, &r->ring->buffers, r->sqe.buf_index);
	const struct resource *fixed = r->resources[1];
	if (!fixed || fixed->owner != t->process->pid)
		return -EFAULT;
	if (!(kind_of(r) & VECTOR))
		return lies_within(data, fixed->buffer) ? 0 : -EFAULT;
	for (size_t i = 0; i < MIN(data.len, (size_t)ABI_IOV_MAX); i++) {
		struct span part;
		TRY(copy_in(t, &part, gaddr_of(data.address + i * sizeof part), sizeof part));
		if (!part.len || !lies_within(part, fixed->buffer))
			return -EFAULT;
	}
	return 0;
}

long request_find_buffer(struct task *t, struct request *r, struct span *out)
{
	*out = (struct span){ r->sqe.addr, r->total };
	if (!selects_buffer(r))
		return 0;
	if (!(r->flags & IORING_CQE_F_BUFFER))
		TRY(group_peek(t, r->ring, group_of(r), &r->buffer, 1));
	*out = (struct span){ r->buffer.address,
			      MIN(r->total ?: ABI_RW_MAX, (size_t)r->buffer.len) };
	return 0;
}

void request_consume_buffer(struct task *t, struct request *r, size_t used)
{
	if (selects_buffer(r) && !(r->flags & IORING_CQE_F_BUFFER))
		r->flags |= group_consume(t, r->ring, group_of(r), r->buffer, (uint32_t)used);
}

// A receive ends when it has had sqe.file_index bytes in all, if that is set.
static void count_received(struct request *r, uint32_t len)
{
	if (r->sqe.opcode == IORING_OP_RECV && r->sqe.file_index)
		r->is_last_shot =
			!(r->sqe.file_index -= MIN(len, r->sqe.file_index)) || r->is_last_shot;
}

long request_repeat(struct task *t, struct request *r, operation_step *attempt)
{
	const struct socket *socket =
		r->sqe.opcode == ABI_OP_READ_MULTISHOT ? NULL : socket_of(r->files[0]);
	uint32_t events = kind_of(r) & WRITES ? POLLOUT : POLLIN;
	request_join(r, file_waitq(r->files[0]), events);
	for (int shot = 0; shot < SHOTS_PER_RUN; shot++) {
		long result = TRY(request_attempt(t, r, file_waitq(r->files[0]), events, attempt));
		count_received(r, (uint32_t)result);
		if (!result || r->has_failed || !request_post_more(r, result))
			return result;
		r->done = 0;
		// A stream that has been emptied needs no buffer yet.
		if (socket && socket->type == SOCK_STREAM &&
		    !(file_poll(r->files[0]) & r->entry.events))
			return REQUEST_WAITS;
		if (is_bundle(r) && r->total && (size_t)result >= r->total)
			break;
	}
	request_wake(r);
	return REQUEST_WAITS;
}

long prepare_read_write(struct task *t, struct request *r)
{
	struct io_uring_sqe *sqe = &r->sqe;
	enum { CLASS_SHIFT = 13, CLASS_REALTIME = 1, CLASS_IDLE = 3 };
	unsigned class = sqe->ioprio >> CLASS_SHIFT;
	if (class > CLASS_IDLE || (!class && sqe->ioprio & 7))
		return -EINVAL;
	if (class == CLASS_REALTIME && !cred_capable(t->cred, CAP_SYS_ADMIN) &&
	    !cred_capable(t->cred, CAP_SYS_NICE))
		return -EPERM;
	if (sqe->opcode == ABI_OP_READ_MULTISHOT && !selects_buffer(r))
		return -EINVAL;
	if (kind_of(r) & VECTOR)
		return selects_buffer(r) && !sqe->len
			       ? -EINVAL
			       : request_stage_iovecs(t, r, &sqe->addr, sqe->len);
	r->total = MIN((size_t)sqe->len, ABI_RW_MAX);
	return 0;
}

static long attempt_read_write(struct task *t, struct request *r)
{
	const struct io_uring_sqe *sqe = &r->sqe;
	uint64_t iovecs = sqe->addr, count = sqe->len;
	struct span span = { 0, r->total };
	if (!(kind_of(r) & VECTOR) || selects_buffer(r)) {
		TRY(request_find_buffer(t, r, &span));
		iovecs = request_scratch(r, 0, &span, sizeof span);
		count = 1;
	}
	uint64_t pos = file_has_position(r->files[0]) ? sqe->off : OWN_POSITION;
	uint32_t flags = (uint32_t)sqe->rw_flags;
	bool writes = kind_of(r) & WRITES;
	// A vector of no bytes would not reach a stream, where it can be a message.
	bool is_empty = !span.len && pos == OWN_POSITION;
	long result = writes && is_empty ? CALL(t, write, FD_FIXED, 0, 0)
		      : writes		 ? CALL(t, pwritev2, FD_FIXED, iovecs, count, pos, 0, flags)
					 : CALL(t, preadv2, FD_FIXED, iovecs, count, pos, 0, flags);
	if ((result == -EAGAIN || is_interruption(result)) && task_must_not_sleep &&
	    !(flags & RWF_NOWAIT))
		return REQUEST_WAITS;
	bool repeats = sqe->opcode == ABI_OP_READ_MULTISHOT;
	if (result > 0 || (result == 0 && !repeats))
		request_consume_buffer(t, r, (size_t)result);
	r->has_failed = !repeats && result != (long)span.len;
	return result;
}

long issue_read_write(struct task *t, struct request *r)
{
	struct file *file = r->files[0];
	bool writes = kind_of(r) & WRITES;
	TRY(kind_of(r) & FIXED
		    ? request_hold_fixed_buffer(t, r, (struct span){ r->sqe.addr, r->sqe.len })
		    : 0);
	if (!(writes ? file->writable : file->readable))
		return -EBADF;
	if (r->ring->flags & IORING_SETUP_IOPOLL) // no file of ours can be polled for
		return -EOPNOTSUPP;
	if (r->sqe.rw_flags & RWF_HIPRI)
		return -EINVAL;
	if (socket_of(file) && r->sqe.off && r->sqe.off != OWN_POSITION)
		return -ESPIPE;
	if (r->sqe.opcode == ABI_OP_READ_MULTISHOT)
		return file_waitq(file) ? request_repeat(t, r, attempt_read_write) : -EBADFD;
	return request_attempt(t, r, file_waitq(file), writes ? POLLOUT : POLLIN,
			       attempt_read_write);
}

long prepare_splice(struct task *t, struct request *r)
{
	unsigned known = SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT;
	return r->sqe.splice_flags & ~(known | SPLICE_F_FD_IN_FIXED) ? -EINVAL : 0;
}

static uint64_t offset_argument(struct request *r, size_t index, uint64_t offset)
{
	return offset == OWN_POSITION
		       ? 0
		       : request_scratch(r, index * sizeof offset, &offset, sizeof offset);
}

static long attempt_splice(struct task *t, struct request *r)
{
	const struct io_uring_sqe *sqe = &r->sqe;
	unsigned flags = sqe->splice_flags & ~SPLICE_F_FD_IN_FIXED;
	long result =
		sqe->opcode == IORING_OP_TEE
			? CALL(t, tee, FD_FIXED + 1, FD_FIXED, sqe->len, flags)
			: CALL(t, splice, FD_FIXED + 1, offset_argument(r, 0, sqe->splice_off_in),
			       FD_FIXED, offset_argument(r, 1, sqe->off), sqe->len, flags);
	if (result == -ERESTARTSYS)
		return REQUEST_WAITS;
	r->has_failed = result != sqe->len;
	return result;
}

long issue_splice(struct task *t, struct request *r)
{
	if (!r->files[1])
		TRY(request_find_file(t, r->ring, r->sqe.splice_fd_in,
				      r->sqe.splice_flags & SPLICE_F_FD_IN_FIXED, &r->files[1],
				      NULL));
	struct waitq *source = file_waitq(r->files[1]), *sink = file_waitq(r->files[0]);
	request_join_source(r, sink ? source : NULL);
	return request_attempt(t, r, sink ?: source, sink ? POLLOUT : POLLIN, attempt_splice);
}
