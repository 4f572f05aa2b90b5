// Polls, timeouts and cancellation.
#include <sys/epoll.h>

#include "sentry/uring/request.h"

#define POLL_UPDATES (IORING_POLL_UPDATE_EVENTS | IORING_POLL_UPDATE_USER_DATA)
#define POLL_ALWAYS (POLLERR | POLLHUP | POLLNVAL | POLLRDHUP)
#define TIMEOUT_KNOWN                                                                    \
	(IORING_TIMEOUT_ABS | IORING_TIMEOUT_CLOCK_MASK | IORING_TIMEOUT_ETIME_SUCCESS | \
	 ABI_TIMEOUT_MULTISHOT)
#define CANCEL_KNOWN ((ABI_CANCEL_OP << 1) - 1)

// Declares `item`, and visits the waiting requests with that user data.
#define FOR_EACH_NAMED_LOCKED(item, ring, user_data)                                           \
	for (struct request *item =                                                            \
		     named(tree_at_least(&(ring)->by_user_data, user_data), user_data),        \
			    *item##_next;                                                      \
	     item && (item##_next = named(tree_next(&item->user_data_node), user_data), true); \
	     item = item##_next)

static struct request *named(struct tree_node *node, uint64_t user_data)
{
	return node && node->key == user_data ? container_of(node, struct request, user_data_node)
					      : NULL;
}

static struct request *find_locked(struct ring *ring, uint64_t user_data, unsigned opcode)
{
	FOR_EACH_NAMED_LOCKED(r, ring, user_data)
		if (r->sqe.opcode == opcode)
			return r;
	return NULL;
}

long prepare_poll(struct task *t, struct request *r)
{
	bool repeats = r->sqe.len & IORING_POLL_ADD_MULTI;
	return r->sqe.len & ~IORING_POLL_ADD_MULTI ||
			       (repeats && r->sqe.flags & IOSQE_CQE_SKIP_SUCCESS)
		       ? -EINVAL
		       : 0;
}

long issue_poll(struct task *t, struct request *r)
{
	struct waitq *queue = file_waitq(r->files[0]);
	uint32_t wanted = (uint16_t)r->sqe.poll32_events | POLL_ALWAYS;
	request_join(r, queue, wanted);
	uint32_t events = file_poll(r->files[0]) & wanted;
	if (!queue)
		return (long)events ?: -EINVAL;
	bool repeats = r->sqe.len & IORING_POLL_ADD_MULTI && !(r->sqe.poll32_events & EPOLLONESHOT);
	if (events && repeats && !r->has_waited) { // as on Linux, even the first shot is task work
		request_wake(r);
		return REQUEST_WAITS;
	}
	return !events || (repeats && request_post_more(r, events)) ? REQUEST_WAITS : events;
}

long prepare_poll_update(struct task *t, struct request *r)
{
	const struct io_uring_sqe *sqe = &r->sqe;
	return sqe->len & ~(POLL_UPDATES | IORING_POLL_ADD_MULTI) ||
			       sqe->len == IORING_POLL_ADD_MULTI ||
			       (sqe->off && !(sqe->len & IORING_POLL_UPDATE_USER_DATA)) ||
			       (sqe->poll32_events && !(sqe->len & IORING_POLL_UPDATE_EVENTS))
		       ? -EINVAL
		       : 0;
}

long issue_poll_update(struct task *t, struct request *r)
{
	const struct io_uring_sqe *sqe = &r->sqe;
	struct ring *ring = r->ring;
	GUARD(&ring->lock);
	struct request *poll = find_locked(ring, sqe->addr, IORING_OP_POLL_ADD);
	if (!poll)
		return -ENOENT;
	if (sqe->len & IORING_POLL_UPDATE_EVENTS)
		poll->sqe.poll32_events =
			(poll->sqe.poll32_events & ~UINT16_MAX) | (uint16_t)sqe->poll32_events;
	if (sqe->len & IORING_POLL_UPDATE_USER_DATA) {
		tree_remove(&ring->by_user_data, &poll->user_data_node);
		tree_insert(&ring->by_user_data, &poll->user_data_node, sqe->off);
		poll->sqe.user_data = sqe->off;
	}
	if (sqe->len & POLL_UPDATES)
		request_wake(poll);
	else
		request_decide_locked(poll, -ECANCELED);
	return 0;
}

long uring_time_fetch(struct task *t, gaddr address, int64_t *out)
{
	struct timespec time;
	TRY(copy_in(t, &time, address, sizeof time));
	*out = time.tv_sec < 0 || time.tv_nsec < 0 ? -1 : timespec_to_ns(time);
	return 0;
}

static long fetch_time(struct task *t, struct request *r, uint64_t address)
{
	int64_t time;
	TRY(uring_time_fetch(t, gaddr_of(address), &time));
	r->time = TRY(time < 0 ? -EINVAL : time);
	return 0;
}

static bool has_both(uint32_t flags, uint32_t two)
{
	return (flags & two) == two;
}

long prepare_timeout(struct task *t, struct request *r)
{
	uint32_t flags = r->sqe.timeout_flags;
	if (r->sqe.len != 1 || flags & ~TIMEOUT_KNOWN ||
	    has_both(flags, IORING_TIMEOUT_CLOCK_MASK) ||
	    has_both(flags, ABI_TIMEOUT_MULTISHOT | IORING_TIMEOUT_ABS))
		return -EINVAL;
	return fetch_time(t, r, r->sqe.addr);
}

// sqe.off counts the completions that end it early or, if it repeats, the shots that are left.
long issue_timeout(struct task *t, struct request *r)
{
	struct io_uring_sqe *sqe = &r->sqe;
	struct ring *ring = r->ring;
	bool repeats = sqe->timeout_flags & ABI_TIMEOUT_MULTISHOT;
	if (!r->deadline) {
		r->deadline = timeout_deadline(r);
		GUARD(&ring->lock);
		if (!repeats && (uint32_t)sqe->off)
			tree_insert(&ring->counting, &r->counting_node,
				    ring->completions + (uint32_t)sqe->off);
		return REQUEST_WAITS;
	}
	if (clock_now() < r->deadline)
		return REQUEST_WAITS;
	if (repeats && (!sqe->off || --sqe->off) && request_post_more(r, -ETIME)) {
		r->deadline = timeout_deadline(r);
		return REQUEST_WAITS;
	}
	r->has_failed = !(sqe->timeout_flags & IORING_TIMEOUT_ETIME_SUCCESS);
	return -ETIME;
}

long prepare_timeout_update(struct task *t, struct request *r)
{
	uint32_t flags = r->sqe.timeout_flags;
	if (r->sqe.flags & IOSQE_FIXED_FILE)
		return -EINVAL;
	if (!(flags & IORING_TIMEOUT_UPDATE_MASK))
		return flags ? -EINVAL : 0;
	return flags & ~(IORING_TIMEOUT_UPDATE_MASK | IORING_TIMEOUT_ABS)
		       ? -EINVAL
		       : fetch_time(t, r, r->sqe.addr2);
}

long issue_timeout_update(struct task *t, struct request *r)
{
	uint32_t flags = r->sqe.timeout_flags;
	bool updates = flags & IORING_TIMEOUT_UPDATE;
	bool is_linked = updates && flags & IORING_LINK_TIMEOUT_UPDATE;
	struct ring *ring = r->ring;
	GUARD(&ring->lock);
	struct request *timeout = find_locked(
		ring, r->sqe.addr, is_linked ? IORING_OP_LINK_TIMEOUT : IORING_OP_TIMEOUT);
	if (!timeout)
		return -ENOENT;
	if (!updates) {
		request_decide_locked(timeout, -ECANCELED);
		return 0;
	}
	tree_remove(&ring->counting, &timeout->counting_node);
	timeout->sqe.off = 0;
	timeout->sqe.timeout_flags &= ~IORING_TIMEOUT_ABS;
	timeout->sqe.timeout_flags |= flags & IORING_TIMEOUT_ABS;
	timeout->time = r->time;
	timeout->deadline = timeout_deadline(timeout);
	request_wake(timeout->guarded ?: timeout);
	return 0;
}

long prepare_cancel(struct task *t, struct request *r)
{
	uint32_t flags = r->sqe.cancel_flags;
	return flags & IORING_ASYNC_CANCEL_ANY && flags & (IORING_ASYNC_CANCEL_FD | ABI_CANCEL_OP)
		       ? -EINVAL
		       : 0;
}

static bool cancel_if_it_fits_locked(struct request *r, const struct io_uring_sqe *how,
				     const struct file *file)
{
	if (r->guarded || (file && r->files[0] != file) ||
	    (how->cancel_flags & ABI_CANCEL_OP && r->sqe.opcode != (uint8_t)how->len))
		return false;
	request_decide_locked(r, -ECANCELED);
	return true;
}

long requests_cancel(struct task *t, struct ring *ring, const struct io_uring_sqe *how)
{
	uint32_t flags = how->cancel_flags;
	if (flags & ~CANCEL_KNOWN)
		return -EINVAL;
	OWNED(file) file = NULL;
	if (flags & IORING_ASYNC_CANCEL_FD)
		TRY(request_find_file(t, ring, how->fd,
				      flags & IORING_ASYNC_CANCEL_FD_FIXED ||
					      how->flags & IOSQE_FIXED_FILE,
				      &file, NULL));
	bool takes_all = flags & (IORING_ASYNC_CANCEL_ALL | IORING_ASYNC_CANCEL_ANY);
	bool is_by_name = !(flags & IORING_ASYNC_CANCEL_ANY) &&
			  (flags & ABI_CANCEL_USERDATA || !(file || flags & ABI_CANCEL_OP));
	long count = 0;
	GUARD(&ring->lock);
	if (is_by_name) {
		FOR_EACH_NAMED_LOCKED(r, ring, how->addr)
			if ((count += cancel_if_it_fits_locked(r, how, file)) && !takes_all)
				return 0;
	} else {
		TREE_FOR_EACH(r, &ring->by_user_data, struct request, user_data_node)
			if ((count += cancel_if_it_fits_locked(r, how, file)) && !takes_all)
				return 0;
	}
	return takes_all ? count : -ENOENT;
}

long issue_cancel(struct task *t, struct request *r)
{
	return requests_cancel(t, r->ring, &r->sqe);
}
