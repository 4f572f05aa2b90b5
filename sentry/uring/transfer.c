// The operations that move data: reads and writes, sends and receives, and splices.
#include <sys/ioctl.h>
#include <sys/uio.h>

#include "sentry/socket/socket.h"
#include "sentry/task/sleep.h"
#include "sentry/uring/request.h"

#define OWN_POSITION UINT64_MAX

enum { SHOTS_PER_RUN = 32 }; // then other requests have their turn

enum { WRITES = 1, VECTOR = 2, FIXED = 4, ZERO_COPY = 8 };

static unsigned kind_of(const struct request *r)
{
	static const uint8_t kinds[ABI_OP_LAST] = {
		[IORING_OP_READV] = VECTOR,
		[IORING_OP_WRITEV] = WRITES | VECTOR,
		[IORING_OP_READ_FIXED] = FIXED,
		[IORING_OP_WRITE_FIXED] = WRITES | FIXED,
		[IORING_OP_WRITE] = WRITES,
		[IORING_OP_SEND] = WRITES,
		[IORING_OP_SENDMSG] = WRITES | VECTOR,
		[IORING_OP_RECVMSG] = VECTOR,
		[IORING_OP_SEND_ZC] = WRITES | ZERO_COPY,
		[IORING_OP_SENDMSG_ZC] = WRITES | VECTOR | ZERO_COPY,
	};
	return kinds[r->sqe.opcode];
}

static bool selects_buffer(const struct request *r)
{
	return r->sqe.flags & IOSQE_BUFFER_SELECT;
}

// Sets r->total. For a request that selects a buffer, that is the most it wants, or 0.
static long stage_iovecs(struct task *t, struct request *r, __u64 *address, size_t count)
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

static long hold_fixed_buffer(struct task *t, struct request *r)
{
	const struct io_uring_sqe *sqe = &r->sqe;
	if (!r->resources[1])
		r->resources[1] = table_get(r->ring, &r->ring->buffers, sqe->buf_index);
	const struct resource *fixed = r->resources[1];
	if (!fixed || fixed->owner != t->process->pid)
		return -EFAULT;
	uint64_t offset = sqe->addr - fixed->buffer.address;
	return offset <= fixed->buffer.len && sqe->len <= fixed->buffer.len - offset ? 0 : -EFAULT;
}

// Where a request without iovecs has its data. A provided buffer is not consumed yet.
static long find_buffer(struct task *t, struct request *r, struct span *out)
{
	*out = (struct span){ r->sqe.addr, r->total };
	if (!selects_buffer(r))
		return 0;
	if (!(r->flags & IORING_CQE_F_BUFFER))
		TRY(group_peek(t, group_find(r->ring, r->sqe.buf_group), &r->buffer));
	*out = (struct span){ r->buffer.address,
			      MIN(r->total ?: ABI_RW_MAX, (size_t)r->buffer.len) };
	return 0;
}

static void consume_buffer(struct task *t, struct request *r, size_t used)
{
	if (selects_buffer(r) && !(r->flags & IORING_CQE_F_BUFFER))
		r->flags |= group_consume(t, group_find(r->ring, r->sqe.buf_group), r->buffer,
					  (uint32_t)used);
}

// Posts each result of a multishot request, until it has to wait or end.
static long repeat(struct task *t, struct request *r, operation_step *attempt)
{
	const struct socket *socket =
		r->sqe.opcode == ABI_OP_READ_MULTISHOT ? NULL : socket_of(r->files[0]);
	request_join(r, file_waitq(r->files[0]), POLLIN);
	for (int shot = 0; shot < SHOTS_PER_RUN; shot++) {
		long result = request_attempt(t, r, file_waitq(r->files[0]), POLLIN, attempt);
		if (result <= 0 || !request_post_more(r, result))
			return result;
		// A stream that has been emptied needs no buffer yet.
		if (socket && socket->type == SOCK_STREAM &&
		    !(file_poll(r->files[0]) & r->entry.events))
			return REQUEST_WAITS;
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
		return selects_buffer(r) && !sqe->len ? -EINVAL
						      : stage_iovecs(t, r, &sqe->addr, sqe->len);
	r->total = MIN((size_t)sqe->len, ABI_RW_MAX);
	return 0;
}

static long attempt_read_write(struct task *t, struct request *r)
{
	const struct io_uring_sqe *sqe = &r->sqe;
	uint64_t iovecs = sqe->addr, count = sqe->len;
	struct span span = { 0, r->total };
	if (!(kind_of(r) & VECTOR) || selects_buffer(r)) {
		TRY(find_buffer(t, r, &span));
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
		consume_buffer(t, r, (size_t)result);
	r->has_failed = !repeats && result != (long)span.len;
	return result;
}

long issue_read_write(struct task *t, struct request *r)
{
	struct file *file = r->files[0];
	bool writes = kind_of(r) & WRITES;
	TRY(kind_of(r) & FIXED ? hold_fixed_buffer(t, r) : 0);
	if (!(writes ? file->writable : file->readable))
		return -EBADF;
	if (r->ring->flags & IORING_SETUP_IOPOLL) // no file of ours can be polled for
		return -EOPNOTSUPP;
	if (r->sqe.rw_flags & RWF_HIPRI)
		return -EINVAL;
	if (socket_of(file) && r->sqe.off && r->sqe.off != OWN_POSITION)
		return -ESPIPE;
	if (r->sqe.opcode == ABI_OP_READ_MULTISHOT)
		return file_waitq(file) ? repeat(t, r, attempt_read_write) : -EBADFD;
	return request_attempt(t, r, file_waitq(file), writes ? POLLOUT : POLLIN,
			       attempt_read_write);
}

// As struct msghdr. A request's lies after its scratch bytes.
struct header {
	__u64 name;
	int32_t name_len, padding;
	__u64 iovecs;
	uint64_t iovec_count, control, control_len;
	uint32_t flags, more_padding;
};
enum { SCRATCH_IOVEC = sizeof(struct header) };

static long stage_header(struct task *t, struct request *r)
{
	__u64 at = r->sqe.addr;
	struct header header;
	TRY(request_stage(t, r, &at, sizeof header));
	memcpy(&header, r->staged + SCRATCH_SIZE, sizeof header);
	if (header.name_len < 0 && header.name)
		return -EINVAL;
	if (kind_of(r) & WRITES && header.name) {
		header.name_len = MIN(header.name_len, (int32_t)sizeof(struct sockaddr_storage));
		TRY(request_stage(t, r, &header.name, (size_t)header.name_len));
	}
	if (header.iovec_count > ABI_IOV_MAX)
		return -EMSGSIZE;
	TRY(stage_iovecs(t, r, &header.iovecs, header.iovec_count));
	memcpy(r->staged + SCRATCH_SIZE, &header, sizeof header);
	return 0;
}

static bool receives_repeatedly(const struct request *r)
{
	return !(kind_of(r) & WRITES) && r->sqe.ioprio & IORING_RECV_MULTISHOT;
}

long prepare_message(struct task *t, struct request *r)
{
	struct io_uring_sqe *sqe = &r->sqe;
	unsigned kind = kind_of(r), known = IORING_RECVSEND_POLL_FIRST;
	if (kind & ZERO_COPY)
		known |= ABI_SEND_ZC_REPORT_USAGE | (kind & VECTOR ? 0 : IORING_RECVSEND_FIXED_BUF);
	else if (!(kind & WRITES))
		known |= IORING_RECV_MULTISHOT;
	if (sqe->ioprio & ~known || (kind & ZERO_COPY && sqe->flags & IOSQE_CQE_SKIP_SUCCESS))
		return -EINVAL;
	if (receives_repeatedly(r) &&
	    (!selects_buffer(r) || sqe->msg_flags & MSG_WAITALL || (!(kind & VECTOR) && sqe->len)))
		return -EINVAL;
	if (kind & VECTOR)
		return stage_header(t, r);
	r->total = MIN((size_t)sqe->len, ABI_RW_MAX);
	if (sqe->len > INT32_MAX || sqe->file_index > UINT16_MAX ||
	    (sqe->addr2 && sqe->addr_len > sizeof(struct sockaddr_storage)))
		return -EINVAL;
	return sqe->addr2 ? request_stage(t, r, &sqe->addr2, sqe->addr_len) : 0;
}

// Leaves in *header what the call has told of the message.
static long call_with(struct task *t, struct request *r, struct header *header)
{
	uint64_t at = request_scratch(r, 0, header, sizeof *header);
	t->waiter.call.done = r->done;
	long result = kind_of(r) & WRITES
			      ? CALL(t, sendmsg, FD_FIXED, at, r->sqe.msg_flags | MSG_NOSIGNAL)
			      : CALL(t, recvmsg, FD_FIXED, at, r->sqe.msg_flags);
	t->waiter.call.done = 0;
	memcpy(header, r->staged, sizeof *header);
	bool may_wait = !(r->sqe.msg_flags & MSG_DONTWAIT);
	return (result == -EAGAIN || is_interruption(result)) && may_wait ? REQUEST_WAITS : result;
}

static struct header staged_header(const struct request *r)
{
	struct header header = { .name = r->sqe.addr2, .name_len = r->sqe.addr_len };
	if (kind_of(r) & VECTOR && r->staged_len >= SCRATCH_SIZE + sizeof header)
		memcpy(&header, r->staged + SCRATCH_SIZE, sizeof header);
	return header;
}

static void point_at(struct request *r, struct header *header, struct span span)
{
	header->iovecs = request_scratch(r, SCRATCH_IOVEC, &span, sizeof span);
	header->iovec_count = 1;
}

static void note_more_to_read(struct request *r)
{
	struct socket *socket = socket_of(r->files[0]);
	if (!(kind_of(r) & WRITES) && socket->type == SOCK_STREAM &&
	    socket_measure(socket, FIONREAD) > 0)
		r->flags |= IORING_CQE_F_SOCK_NONEMPTY;
}

// A multishot recvmsg puts its lengths, the name and the control messages before the data.
static long attempt_framed(struct task *t, struct request *r)
{
	struct header header = staged_header(r);
	struct io_uring_recvmsg_out out;
	struct span span;
	TRY(find_buffer(t, r, &span));
	if (header.name_len < 0 || header.control_len > INT32_MAX)
		return -EOVERFLOW;
	size_t before = sizeof out + (size_t)header.name_len + header.control_len;
	if (before > span.len)
		return -EFAULT;
	header.name = span.address + sizeof out;
	header.control = header.name + (size_t)header.name_len;
	point_at(r, &header, (struct span){ span.address + before, span.len - before });
	long len = TRY(call_with(t, r, &header));
	out = (struct io_uring_recvmsg_out){ (uint32_t)header.name_len,
					     (uint32_t)header.control_len, (uint32_t)len,
					     header.flags };
	TRY(copy_out(t, gaddr_of(span.address), &out, sizeof out));
	size_t used = MIN(before + (size_t)len, span.len);
	consume_buffer(t, r, used);
	note_more_to_read(r);
	r->is_last_shot = !len;
	return (long)used;
}

static long tell_header(struct task *t, const struct request *r, const struct header *header)
{
	gaddr at = gaddr_of(r->sqe.addr);
	if (header->name)
		TRY(copy_out(t, gaddr_add(at, offsetof(struct header, name_len)), &header->name_len,
			     sizeof header->name_len));
	return copy_out(t, gaddr_add(at, offsetof(struct header, control_len)),
			(const char *)header + offsetof(struct header, control_len),
			sizeof header->control_len + sizeof header->flags);
}

static long attempt_message(struct task *t, struct request *r)
{
	struct socket *socket = socket_of(r->files[0]);
	unsigned kind = kind_of(r), flags = r->sqe.msg_flags;
	bool wants_all = flags & MSG_WAITALL;
	bool goes_on =
		wants_all && socket->type == SOCK_STREAM && !(flags & (MSG_DONTWAIT | MSG_PEEK));
	for (;;) {
		struct header header = staged_header(r);
		struct span span = { 0, r->total };
		if (!(kind & VECTOR) || selects_buffer(r)) {
			TRY(find_buffer(t, r, &span));
			point_at(r, &header, span);
		}
		uint32_t ends = POLLERR | POLLHUP | (kind & WRITES ? 0 : POLLRDHUP);
		bool has_ended = goes_on && socket_poll(socket) & ends;
		size_t result = (size_t)TRY(call_with(t, r, &header));
		if (result > r->done || !r->done) {
			TRY(kind == VECTOR ? tell_header(t, r, &header) : 0);
			if (result)
				consume_buffer(t, r, goes_on ? span.len : MIN(result, span.len));
		}
		if (!goes_on || has_ended || result >= span.len) {
			r->has_failed =
				wants_all &&
				(result < span.len ||
				 header.flags & (kind & WRITES ? 0 : MSG_TRUNC | MSG_CTRUNC));
			note_more_to_read(r);
			return (long)result;
		}
		if (result == r->done)
			return REQUEST_WAITS;
		r->done = result;
	}
}

long issue_message(struct task *t, struct request *r)
{
	struct socket *socket = socket_of(r->files[0]);
	unsigned kind = kind_of(r);
	if (!socket)
		return -ENOTSOCK;
	if (kind & ZERO_COPY && socket->family != AF_INET && socket->family != AF_INET6)
		return -EOPNOTSUPP;
	TRY(kind & ZERO_COPY && r->sqe.ioprio & IORING_RECVSEND_FIXED_BUF ? hold_fixed_buffer(t, r)
									  : 0);
	if (receives_repeatedly(r))
		return repeat(t, r, kind & VECTOR ? attempt_framed : attempt_message);
	return request_attempt(t, r, file_waitq(r->files[0]), kind & WRITES ? POLLOUT : POLLIN,
			       attempt_message);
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
