// io_uring_enter: submitting, and waiting for completions.
#include "sentry/syscall/handlers.h"
#include "sentry/task/sleep.h"
#include "sentry/uaccess/sigmask.h"
#include "sentry/uaccess/timespec.h"
#include "sentry/uring/request.h"

#define ENTER_KNOWN ((ABI_ENTER_ABS_TIMER << 1) - 1)
#define SQE_FLAGS_KNOWN ((IOSQE_CQE_SKIP_SUCCESS << 1) - 1)
#define SQE_LINKS (IOSQE_IO_LINK | IOSQE_IO_HARDLINK)

static unsigned fields_in_use(const struct io_uring_sqe *sqe)
{
	return (sqe->fd ? NO_FD : 0) | (sqe->off ? NO_OFF : 0) | (sqe->addr ? NO_ADDR : 0) |
	       (sqe->len ? NO_LEN : 0) | (sqe->rw_flags ? NO_FLAGS : 0) |
	       (sqe->buf_index ? NO_BUFFER : 0) | (sqe->file_index ? NO_INDEX : 0) |
	       (sqe->addr3 ? NO_ADDR3 : 0);
}

static bool is_allowed(const struct restrictions *allowed, const struct io_uring_sqe *sqe)
{
	return !allowed->is_set ||
	       (allowed->sqe_ops >> sqe->opcode & 1 && !(allowed->required_flags & ~sqe->flags) &&
		!(sqe->flags & ~(allowed->allowed_flags | allowed->required_flags)));
}

// `previous` is the request that it is linked to, or NULL.
static long prepare(struct task *t, struct request *r, const struct request *previous)
{
	struct ring *ring = r->ring;
	const struct io_uring_sqe *sqe = &r->sqe;
	const struct operation *operation = operation_of(sqe->opcode);
	if (!operation || sqe->flags & ~SQE_FLAGS_KNOWN)
		return -EINVAL;
	unsigned traits = operation->traits;
	ring->has_skipped |= sqe->flags & IOSQE_CQE_SKIP_SUCCESS;
	if ((sqe->flags & IOSQE_BUFFER_SELECT && !(traits & SELECTS_BUFFER)) ||
	    (sqe->flags & IOSQE_IO_DRAIN && ring->has_skipped))
		return -EOPNOTSUPP;
	if (!is_allowed(&ring->restrictions, sqe))
		return -EACCES;
	const struct personality *personality = personality_find(ring, sqe->personality);
	struct cred *cred = personality ? personality->cred : ring->sq_cred;
	r->cred = cred ? cred_get(cred) : NULL;
	if ((sqe->ioprio && !(traits & USES_PRIORITY)) || (sqe->personality && !personality) ||
	    (ring->flags & IORING_SETUP_IOPOLL && !(traits & MAY_IOPOLL)) ||
	    fields_in_use(sqe) & operation->zeros)
		return -EINVAL;
	if (sqe->flags & IOSQE_FIXED_FILE && traits & NEEDS_DIRECTORY)
		return -EBADF;
	if (sqe->opcode == IORING_OP_LINK_TIMEOUT &&
	    (!previous || previous->sqe.opcode == IORING_OP_LINK_TIMEOUT))
		return -EINVAL;
	return operation->prepare ? operation->prepare(t, r) : 0;
}

// One bad entry cancels its whole chain.
static void refuse(struct request *first, struct request *r, long error)
{
	if (!first->is_decided)
		first->verdict = -ECANCELED;
	r->verdict = (int)error;
	first->is_decided = r->is_decided = true;
}

static long submit(struct task *t, struct ring *ring, uint32_t most)
{
	RING_TURN(turn);
	TRY(ring_take_turn(ring, &turn));
	uint32_t count = MIN(MIN(ring->queues->sq_tail - ring->sq_head, ring->sq_entries), most);
	struct request *first = NULL, *last = NULL;
	long done = 0;
	for (bool goes_on = true; goes_on && done < count && !t->waiter.killed; done++) {
		OWNED(request) r = request_new(ring, t->issuer);
		if (!r && !done)
			return -EAGAIN;
		if (!r || !ring_take_entry(ring, &r->sqe))
			break;
		long result = prepare(t, r, first ? last : NULL);
		*(first ? &last->next : &first) = r;
		last = MOVE(r);
		first->drains |= last->sqe.flags & IOSQE_IO_DRAIN;
		if (result < 0)
			refuse(first, last, result);
		if (last->sqe.flags & SQE_LINKS)
			continue;
		request_start(MOVE(first));
		goes_on = result >= 0 ||
			  ring->flags & (IORING_SETUP_SUBMIT_ALL | IORING_SETUP_SQPOLL);
	}
	if (first)
		request_start(first);
	ring->queues->sq_head = ring->sq_head;
	ring_announce(ring, true);
	return done;
}

struct wish {
	uint32_t count;
	int64_t deadline;
	int64_t patient_until; // from then on, one completion is enough
};

static long wish_fetch(struct task *t, const struct ring *ring, unsigned flags, gaddr argument,
		       size_t size, struct wish *wish)
{
	if (!(flags & IORING_ENTER_EXT_ARG))
		return signal_mask_for_call(t, argument, size);
	struct {
		gaddr mask;
		uint32_t mask_size, least_microseconds;
		gaddr timeout;
	} extended;
	if (size != sizeof extended)
		return -EINVAL;
	TRY(copy_in(t, &extended, argument, sizeof extended));
	if (extended.least_microseconds)
		wish->deadline = wish->patient_until =
			deadline_after(extended.least_microseconds * MICROSECOND);
	if (!gaddr_is_null(extended.timeout)) {
		int64_t time;
		TRY(uring_time_fetch(t, extended.timeout, &time));
		time = MAX(time, INT64_C(0));
		int64_t deadline = flags & ABI_ENTER_ABS_TIMER ? deadline_at(ring->clock, time)
							       : call_deadline_after(time);
		wish->deadline =
			extended.least_microseconds ? MAX(deadline, wish->deadline) : deadline;
	}
	return signal_mask_for_call(t, extended.mask, extended.mask_size);
}

static long await(struct task *t, struct ring *ring, struct wish wish)
{
	WAITING_ON(&ring->changed, POLLIN);
	uint32_t timeouts = ring->timeouts_fired;
	for (long slept = 0;;) {
		issuer_run_woken(t->issuer, ring);
		long flushed = ring_flush_overflows(ring);
		ring_announce(ring, false);
		TRY(flushed);
		uint32_t count = ring_count_completions(ring);
		if (count >= wish.count || ring->timeouts_fired != timeouts || (slept && count))
			return 0;
		if (slept == -ETIMEDOUT && wish.patient_until < wish.deadline)
			wish = (struct wish){ 1, wish.deadline, NEVER };
		else if (slept)
			return slept == -ETIMEDOUT ? -ETIME : -EINTR;
		slept = task_sleep(MIN(wish.deadline, wish.patient_until));
		if (slept == -ERESTARTSYS && t->waiter.freezing)
			return -EINTR; // and the call goes on afterwards
	}
}

// On Linux the ring's thread ends with that process, and so does the loan of its credentials.
static long check_creator(const struct ring *ring)
{
	GUARD(&tasks_lock);
	const struct task *leader = ring->creator ? ring->creator->task : NULL;
	return !ring->creator || (leader && !leader->process->zombie) ? 0 : -EOWNERDEAD;
}

static long enter(struct task *t, struct ring *ring, uint32_t count, uint32_t least, unsigned flags,
		  gaddr argument, size_t size)
{
	// A call that was cut short in its wait has one more than its result for its progress.
	long submitted = (long)t->waiter.call.done - 1;
	t->waiter.call.done = 0;
	if (submitted < 0 && ring->flags & IORING_SETUP_SQPOLL) {
		TRY(check_creator(ring) ?: submit(t, ring, UINT32_MAX));
		submitted = MIN(count, (uint32_t)INT32_MAX - 1);
	} else if (submitted < 0) {
		submitted = count ? TRY(ring_check_issuer(ring, t) ?: submit(t, ring, count)) : 0;
	}
	if (!(flags & IORING_ENTER_GETEVENTS) || submitted < count) {
		issuer_run_woken(t->issuer, NULL);
		return submitted;
	}
	if (ring->flags & IORING_SETUP_DEFER_TASKRUN)
		TRY(ring_check_issuer(ring, t));
	// Nothing of a polled ring's is ever under way, so Linux would not wait.
	bool waits =
		(ring->flags & (IORING_SETUP_IOPOLL | IORING_SETUP_SQPOLL)) != IORING_SETUP_IOPOLL;
	struct wish wish = { waits ? MIN(least, ring->cq_entries) : 0, NEVER, NEVER };
	long result = wish_fetch(t, ring, flags, argument, size, &wish) ?: await(t, ring, wish);
	if (result == -EINTR && t->waiter.freezing)
		t->waiter.call.done = (size_t)submitted + 1;
	return submitted ?: result;
}

long sys_io_uring_enter(struct task *t, int fd, unsigned count, unsigned least, unsigned flags,
			gaddr argument, size_t size)
{
	if (flags & ~ENTER_KNOWN)
		return -EINVAL;
	OWNED(file) file = NULL;
	TRY(ring_file_get(t, (unsigned)fd, flags & IORING_ENTER_REGISTERED_RING, &file));
	if (ring_of(file)->is_disabled)
		return -EBADFD;
	if (!issuer_of(t))
		return -ENOMEM;
	issuer_set_serving(t->issuer, true);
	t->issuer->is_entered = true;
	long result = enter(t, ring_of(file), count, least, flags, argument, size);
	t->issuer->is_entered = false;
	issuer_set_serving(t->issuer, false);
	return result;
}
