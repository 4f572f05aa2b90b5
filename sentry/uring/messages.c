// Sends and receives.
#include <sys/ioctl.h>

#include "sentry/socket/socket.h"
#include "sentry/uring/transfer.h"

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
	TRY(request_stage_iovecs(t, r, &header.iovecs, header.iovec_count));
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
		known |= ABI_SEND_ZC_REPORT_USAGE | IORING_RECVSEND_FIXED_BUF;
	else
		known |= (kind & WRITES ? 0 : IORING_RECV_MULTISHOT) |
			 (kind & VECTOR ? 0 : ABI_RECVSEND_BUNDLE);
	if (sqe->ioprio & ~known || (kind & ZERO_COPY && sqe->flags & IOSQE_CQE_SKIP_SUCCESS))
		return -EINVAL;
	if (receives_repeatedly(r) ? !selects_buffer(r) || sqe->msg_flags & MSG_WAITALL
				   : sqe->file_index > (kind & WRITES ? UINT16_MAX : 0))
		return -EINVAL;
	if (kind & WRITES && sqe->ioprio & ABI_RECVSEND_BUNDLE)
		sqe->msg_flags |= MSG_WAITALL;
	if (is_bundle(r) && !request_grow(r, &sqe->addr, BUNDLE_MAX * sizeof(struct span)))
		return -ENOMEM;
	if (kind & VECTOR)
		return stage_header(t, r);
	r->total = MIN((size_t)sqe->len, ABI_RW_MAX);
	if (sqe->len > INT32_MAX || (sqe->addr2 && sqe->addr_len > sizeof(struct sockaddr_storage)))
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
	TRY(request_find_buffer(t, r, &span));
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
	request_consume_buffer(t, r, used);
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

// Provided buffers that are filled or sent as one.
struct bundle {
	uint32_t count;
	struct provided buffers[BUNDLE_MAX];
};

// Stages their iovecs at sqe.addr, where they stay once the buffers are consumed.
static long find_bundle(struct task *t, struct request *r, struct bundle *bundle)
{
	// A datagram of unknown size gets one buffer.
	bool takes_many =
		r->total || kind_of(r) & WRITES || socket_of(r->files[0])->type == SOCK_STREAM;
	long count = TRY(
		group_peek(t, r->ring, group_of(r), bundle->buffers, takes_many ? BUNDLE_MAX : 1));
	struct span spans[BUNDLE_MAX];
	size_t most = r->total ?: ABI_RW_MAX, left = most;
	uint32_t i = 0;
	for (; i < count && left; i++) {
		const struct provided *buffer = &bundle->buffers[i];
		if (i && buffer->len > left && !group_of(r)->is_incremental)
			break;
		spans[i] = (struct span){ buffer->address, MIN(left, (size_t)buffer->len) };
		left -= spans[i].len;
	}
	r->pieces = bundle->count = i;
	r->buffer.len = (uint32_t)(most - left);
	return copy_out(t, gaddr_of(r->sqe.addr), spans, i * sizeof *spans);
}

// The completion names the first buffer, and tells whether the last has room left.
static void consume_bundle(struct task *t, struct request *r, const struct bundle *bundle,
			   size_t used)
{
	for (uint32_t i = 0; i < bundle->count && used; i++) {
		uint32_t part = (uint32_t)MIN(used, (size_t)bundle->buffers[i].len);
		uint32_t flags = group_consume(t, r->ring, group_of(r), bundle->buffers[i], part);
		r->flags |= i ? flags & ABI_CQE_F_BUF_MORE : flags;
		used -= part;
	}
	// It ends with the group's last buffer, even if that is not used up.
	if (bundle->count)
		r->is_last_shot = group_count(group_of(r)) == !!(r->flags & ABI_CQE_F_BUF_MORE);
}

// Points the header at the request's data, and gives the length of that.
static long find_data(struct task *t, struct request *r, struct header *header,
		      struct bundle *bundle)
{
	bundle->count = 0;
	bool selects = selects_buffer(r) && !(r->flags & IORING_CQE_F_BUFFER);
	if (selects && !group_of(r) && (is_bundle(r) || kind_of(r) & WRITES))
		return -ENOENT;
	if (is_bundle(r)) {
		TRY(selects ? find_bundle(t, r, bundle) : 0);
		header->iovecs = r->sqe.addr;
		header->iovec_count = r->pieces;
		return r->buffer.len;
	}
	struct span span = { 0, r->total };
	if (!(kind_of(r) & VECTOR) || selects_buffer(r)) {
		TRY(request_find_buffer(t, r, &span));
		point_at(r, header, span);
	}
	return (long)span.len;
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
		UNZEROED struct bundle bundle;
		size_t len = (size_t)TRY(find_data(t, r, &header, &bundle));
		uint32_t ends = POLLERR | POLLHUP | (kind & WRITES ? 0 : POLLRDHUP);
		bool has_ended = goes_on && socket_poll(socket) & ends;
		size_t result = (size_t)TRY(call_with(t, r, &header));
		if (result > r->done || !r->done) {
			TRY(kind == VECTOR ? tell_header(t, r, &header) : 0);
			size_t used = goes_on ? len : MIN(result, len);
			if (result && is_bundle(r))
				consume_bundle(t, r, &bundle, used);
			else if (result)
				request_consume_buffer(t, r, used);
		}
		if (!goes_on || has_ended || result >= len) {
			r->has_failed =
				wants_all &&
				(result < len ||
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
	if (kind & ZERO_COPY && r->sqe.ioprio & IORING_RECVSEND_FIXED_BUF) {
		struct header header = staged_header(r);
		TRY(request_hold_fixed_buffer(
			t, r,
			kind & VECTOR ? (struct span){ header.iovecs, header.iovec_count }
				      : (struct span){ r->sqe.addr, r->sqe.len }));
	}
	if (receives_repeatedly(r) || (kind & WRITES && is_bundle(r)))
		return request_repeat(t, r, kind & VECTOR ? attempt_framed : attempt_message);
	return request_attempt(t, r, file_waitq(r->files[0]), kind & WRITES ? POLLOUT : POLLIN,
			       attempt_message);
}
