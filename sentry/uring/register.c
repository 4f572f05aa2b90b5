// io_uring_register.
#include "sentry/poll/eventfd.h"
#include "sentry/syscall/handlers.h"
#include "sentry/uring/request.h"

long ring_file_get(struct task *t, unsigned number, bool is_registered, struct file **out)
{
	if (is_registered && (!t->issuer || number >= REGISTERED_RINGS))
		return -EINVAL;
	struct file *registered = is_registered ? t->issuer->rings[number] : NULL;
	OWNED(file)
	file = registered      ? file_get(registered)
	       : is_registered ? NULL
			       : fd_get(t->fds, (int)number);
	if (!file || !ring_of(file))
		return file ? -EOPNOTSUPP : -EBADF;
	*out = MOVE(file);
	return 0;
}

long ring_check_issuer(const struct ring *ring, const struct task *t)
{
	return ring->single_issuer && ring->single_issuer != t->pid &&
			       !(ring->flags & IORING_SETUP_SQPOLL)
		       ? -EEXIST
		       : 0;
}

static bool is_zero(const void *bytes, size_t len)
{
	return !len || (!*(const char *)bytes && !memcmp(bytes, (const char *)bytes + 1, len - 1));
}

static long register_tagged(struct task *t, struct ring *ring, struct table *table, gaddr argument,
			    unsigned size)
{
	struct io_uring_rsrc_register asked;
	TRY(size == sizeof asked ? copy_in(t, &asked, argument, sizeof asked) : -EINVAL);
	if (asked.resv2 || asked.flags & ~IORING_RSRC_REGISTER_SPARSE ||
	    (asked.flags && asked.data))
		return -EINVAL;
	return table_register(t, ring, table, asked.nr, gaddr_of(asked.data), gaddr_of(asked.tags));
}

// The older form is the start of the newer, and has its count beside it.
static long update(struct task *t, struct ring *ring, struct table *table, gaddr argument,
		   size_t size, unsigned count)
{
	struct io_uring_rsrc_update2 asked = { .nr = count };
	TRY(copy_in(t, &asked, argument, size));
	if (!asked.nr || asked.resv || asked.resv2)
		return -EINVAL;
	return table_update(t, ring, table, asked.offset, asked.nr, gaddr_of(asked.data),
			    gaddr_of(asked.tags));
}

static long add_eventfd(struct task *t, struct ring *ring, gaddr argument, bool is_async)
{
	int fd;
	TRY(ring->eventfd ? -EBUSY : copy_in(t, &fd, argument, sizeof fd));
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file || !file_is_eventfd(file))
		return file ? -EINVAL : -EBADF;
	GUARD(&ring->lock);
	ring->eventfd = MOVE(file);
	ring->eventfd_is_async = is_async;
	ring->is_watched = true;
	return 0;
}

static long remove_eventfd(struct ring *ring)
{
	OWNED(file) old = NULL;
	GUARD(&ring->lock);
	return (old = MOVE(ring->eventfd)) ? 0 : -ENXIO;
}

static long probe(struct task *t, gaddr argument, unsigned count)
{
	struct {
		uint8_t last, count, reserved[14];
		struct io_uring_probe_op operations[ABI_OP_LAST];
	} answer;
	if (gaddr_is_null(argument) || count > 256)
		return -EINVAL;
	count = MIN(count, (unsigned)ABI_OP_LAST);
	size_t size = sizeof(struct io_uring_probe) + count * sizeof answer.operations[0];
	TRY(copy_in(t, &answer, argument, size));
	if (!is_zero(&answer, size))
		return -EINVAL;
	answer.last = ABI_OP_LAST - 1;
	answer.count = (uint8_t)count;
	for (unsigned i = 0; i < count; i++)
		answer.operations[i] = (struct io_uring_probe_op){
			.op = (uint8_t)i, .flags = operation_of(i) ? IO_URING_OP_SUPPORTED : 0
		};
	return copy_out(t, argument, &answer, size);
}

static long restrict_ring(struct task *t, struct ring *ring, gaddr argument, unsigned count)
{
	if (!ring->is_disabled)
		return -EBADFD;
	if (ring->restrictions.is_set)
		return -EBUSY;
	if (gaddr_is_null(argument) ||
	    count > IORING_RESTRICTION_LAST + ABI_REGISTER_LAST + (unsigned)ABI_OP_LAST)
		return -EINVAL;
	struct restrictions allowed = { .is_set = true };
	for (unsigned i = 0; i < count; i++) {
		struct io_uring_restriction one;
		TRY(copy_in(t, &one, gaddr_add(argument, i * sizeof one), sizeof one));
		if (one.opcode == IORING_RESTRICTION_REGISTER_OP &&
		    one.register_op < ABI_REGISTER_LAST)
			allowed.register_ops |= UINT64_C(1) << one.register_op;
		else if (one.opcode == IORING_RESTRICTION_SQE_OP && one.sqe_op < ABI_OP_LAST)
			allowed.sqe_ops |= UINT64_C(1) << one.sqe_op;
		else if (one.opcode == IORING_RESTRICTION_SQE_FLAGS_ALLOWED)
			allowed.allowed_flags = one.sqe_flags;
		else if (one.opcode == IORING_RESTRICTION_SQE_FLAGS_REQUIRED)
			allowed.required_flags = one.sqe_flags;
		else
			return -EINVAL;
	}
	ring->restrictions = allowed;
	return 0;
}

static long enable(struct task *t, struct ring *ring)
{
	if (!ring->is_disabled)
		return -EBADFD;
	if (ring->flags & IORING_SETUP_SINGLE_ISSUER && !ring->single_issuer)
		ring->single_issuer = pid_get(t->pid);
	ring->is_disabled = false;
	return 0;
}

// There are no workers, so any limit on them holds.
static long limit_workers(struct task *t, struct ring *ring, gaddr argument)
{
	uint32_t limits[2];
	TRY(copy_in(t, limits, argument, sizeof limits));
	if ((limits[0] | limits[1]) > INT32_MAX)
		return -EINVAL;
	TRY(copy_out(t, argument, ring->workers_max, sizeof limits));
	for (int i = 0; i < 2; i++)
		ring->workers_max[i] = limits[i] ?: ring->workers_max[i];
	return 0;
}

// Nor does it matter where they may run.
static long place_workers(struct task *t, gaddr argument, size_t size)
{
	cpu_set_t cpus;
	return copy_in(t, &cpus, argument, MIN(size, sizeof cpus));
}

static long add_personality(struct task *t, struct ring *ring)
{
	for (int tries = 0; tries < PERSONALITIES_MAX; tries++) {
		uint16_t id = ring->last_personality =
			ring->last_personality % PERSONALITIES_MAX + 1;
		if (!personality_find(ring, id))
			return personality_add(ring, id, t->cred) ?: id;
	}
	return -EBUSY;
}

static long remove_personality(struct ring *ring, unsigned id)
{
	struct personality *personality = personality_find(ring, id);
	if (!personality)
		return -EINVAL;
	personality_free(ring, personality);
	return 0;
}

static long register_ring(struct task *t, gaddr at, bool adds)
{
	struct io_uring_rsrc_update asked;
	struct file **rings = t->issuer->rings;
	TRY(copy_in(t, &asked, at, sizeof asked));
	bool picks = adds && asked.offset == UINT32_MAX;
	if (asked.resv || (!picks && asked.offset >= REGISTERED_RINGS) || (!adds && asked.data))
		return -EINVAL;
	OWNED(file) file = adds ? NULL : MOVE(rings[asked.offset]);
	if (!adds)
		return 0;
	TRY(ring_file_get(t, (unsigned)asked.data, false, &file));
	if (picks)
		for (asked.offset = 0; asked.offset < REGISTERED_RINGS - 1 && rings[asked.offset];)
			asked.offset++;
	TRY(rings[asked.offset] ? -EBUSY : copy_out(t, at, &asked, sizeof asked));
	rings[asked.offset] = MOVE(file);
	return 0;
}

static long register_rings(struct task *t, gaddr argument, unsigned count, bool adds)
{
	if (!count || count > REGISTERED_RINGS)
		return -EINVAL;
	if (!issuer_of(t))
		return -ENOMEM;
	for (unsigned done = 0; done < count; done++) {
		long result = register_ring(
			t, gaddr_add(argument, done * sizeof(struct io_uring_rsrc_update)), adds);
		if (result < 0)
			return done ?: result;
	}
	return count;
}

// With the turn no request is being issued, so there is nothing to wait for.
static long cancel(struct task *t, struct ring *ring, gaddr argument)
{
	struct {
		uint64_t user_data;
		int32_t fd;
		uint32_t flags;
		struct timespec timeout;
		uint8_t opcode, padding[31];
	} asked;
	TRY(copy_in(t, &asked, argument, sizeof asked));
	if (!is_zero(asked.padding, sizeof asked.padding))
		return -EINVAL;
	return requests_cancel(t, ring,
			       &(struct io_uring_sqe){ .fd = asked.fd,
						       .addr = asked.user_data,
						       .len = asked.opcode,
						       .cancel_flags = asked.flags });
}

static long set_range(struct task *t, struct ring *ring, gaddr argument)
{
	struct io_uring_file_index_range range;
	uint32_t end;
	TRY(copy_in(t, &range, argument, sizeof range));
	if (add_overflows(range.off, range.len, &end))
		return -EOVERFLOW;
	if (range.resv || end > ring->files.count)
		return -EINVAL;
	GUARD(&ring->lock);
	ring->pick_from = ring->pick_next = range.off;
	ring->pick_to = end;
	return 0;
}

static long set_clock(struct task *t, struct ring *ring, gaddr argument)
{
	clockid_t asked[4]; // and reserved words
	TRY(copy_in(t, asked, argument, sizeof asked));
	if ((asked[0] != CLOCK_MONOTONIC && asked[0] != CLOCK_BOOTTIME) || asked[1] || asked[2] ||
	    asked[3])
		return -EINVAL;
	ring->clock = asked[0];
	return 0;
}

static long serve(struct task *t, struct ring *ring, unsigned opcode, gaddr argument,
		  unsigned count)
{
	bool is_null = gaddr_is_null(argument), is_bare = is_null && !count;
	bool is_for_files = opcode == IORING_REGISTER_FILES || opcode == IORING_UNREGISTER_FILES ||
			    opcode == IORING_REGISTER_FILES2 ||
			    opcode == IORING_REGISTER_FILES_UPDATE2;
	struct table *table = is_for_files ? &ring->files : &ring->buffers;
	switch (opcode) {
	case IORING_REGISTER_BUFFERS:
	case IORING_REGISTER_FILES:
		return is_null ? -EFAULT
			       : table_register(t, ring, table, count, argument, gaddr_of(0));
	case IORING_REGISTER_BUFFERS2:
	case IORING_REGISTER_FILES2:
		return register_tagged(t, ring, table, argument, count);
	case IORING_UNREGISTER_BUFFERS:
	case IORING_UNREGISTER_FILES:
		return is_bare ? table_unregister(ring, table) : -EINVAL;
	case IORING_REGISTER_FILES_UPDATE:
		return count ? update(t, ring, &ring->files, argument,
				      sizeof(struct io_uring_rsrc_update), count)
			     : -EINVAL;
	case IORING_REGISTER_BUFFERS_UPDATE:
	case IORING_REGISTER_FILES_UPDATE2:
		return count == sizeof(struct io_uring_rsrc_update2)
			       ? update(t, ring, table, argument, count, 0)
			       : -EINVAL;
	case IORING_REGISTER_FILE_ALLOC_RANGE:
		return is_null || count ? -EINVAL : set_range(t, ring, argument);
	case IORING_REGISTER_EVENTFD:
	case IORING_REGISTER_EVENTFD_ASYNC:
		return count == 1
			       ? add_eventfd(t, ring, argument, opcode != IORING_REGISTER_EVENTFD)
			       : -EINVAL;
	case IORING_UNREGISTER_EVENTFD:
		return is_bare ? remove_eventfd(ring) : -EINVAL;
	case IORING_REGISTER_PROBE:
		return probe(t, argument, count);
	case IORING_REGISTER_RESTRICTIONS:
		return restrict_ring(t, ring, argument, count);
	case IORING_REGISTER_ENABLE_RINGS:
		return is_bare ? enable(t, ring) : -EINVAL;
	case IORING_REGISTER_IOWQ_MAX_WORKERS:
		return is_null || count != 2 ? -EINVAL : limit_workers(t, ring, argument);
	case IORING_REGISTER_IOWQ_AFF:
		return is_null || !count ? -EINVAL : place_workers(t, argument, count);
	case IORING_UNREGISTER_IOWQ_AFF:
		return is_bare ? 0 : -EINVAL;
	case IORING_REGISTER_PERSONALITY:
		return is_bare ? add_personality(t, ring) : -EINVAL;
	case IORING_UNREGISTER_PERSONALITY:
		return is_null ? remove_personality(ring, count) : -EINVAL;
	case ABI_REGISTER_CLONE_BUFFERS:
		return is_null || count != 1 ? -EINVAL : buffers_clone(t, ring, argument);
	case IORING_REGISTER_RING_FDS:
	case IORING_UNREGISTER_RING_FDS:
		return register_rings(t, argument, count, opcode == IORING_REGISTER_RING_FDS);
	case IORING_REGISTER_PBUF_RING:
	case IORING_UNREGISTER_PBUF_RING:
	case ABI_REGISTER_PBUF_STATUS:
		return is_null || count != 1 ? -EINVAL : group_register(t, ring, opcode, argument);
	case IORING_REGISTER_SYNC_CANCEL:
		return is_null || count != 1 ? -EINVAL : cancel(t, ring, argument);
	case ABI_REGISTER_CLOCK:
		return is_null || count ? -EINVAL : set_clock(t, ring, argument);
	default:
		return -EINVAL;
	}
}

long sys_io_uring_register(struct task *t, int fd, unsigned opcode, gaddr argument, unsigned count)
{
	bool is_registered = opcode & ABI_REGISTER_USE_REGISTERED_RING;
	opcode &= ~ABI_REGISTER_USE_REGISTERED_RING;
	if (opcode >= ABI_REGISTER_LAST || (fd == -1 && !is_registered))
		return -EINVAL;
	OWNED(file) file = NULL;
	TRY(ring_file_get(t, (unsigned)fd, is_registered, &file));
	RING_TURN(ring);
	TRY(ring_take_turn(ring_of(file), &ring));
	TRY(ring_check_issuer(ring, t));
	const struct restrictions *allowed = &ring->restrictions;
	if (allowed->is_set && !ring->is_disabled && !(allowed->register_ops >> opcode & 1))
		return -EACCES;
	return serve(t, ring, opcode, argument, count);
}
