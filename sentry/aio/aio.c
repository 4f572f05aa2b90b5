// The io_setup family.
//
// Linux: each request but a poll is carried out as it is submitted, as Linux does without O_DIRECT.
#include <linux/aio_abi.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "fs/vfs/snapshot.h"
#include "sentry/aio/aio.h"
#include "sentry/fd/fdtable.h"
#include "sentry/file/io.h"
#include "sentry/poll/eventfd.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/sleep.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/sigmask.h"
#include "sentry/uaccess/timespec.h"

enum { EVENTS_SANE_MAX = 1 << 22 };

static long ring_map(struct file *file, bool may_write, struct host_file **out)
{
	*out = host_file_get(((struct aio_context *)file->private)->memory);
	return 0;
}

// Once nothing maps the ring, nobody can learn of its events.
static void ring_release(struct file *file)
{
	aio_context_destroy(file->private);
	aio_context_put(file->private);
}

static const struct file_ops ring_ops = { .map = ring_map,
					  .release = ring_release,
					  .saved_as = &aio_ring_kind };

static long code_ring(struct snapshot *s, void **object, void *unused)
{
	TRY(snapshot_file_fields(s, object));
	struct file *file = *object;
	struct aio_context *context = file->private;
	TRY(snapshot_object(s, &aio_context_kind, &context, NULL));
	if (s->loading)
		file->private = aio_context_get(context);
	file->ops = &ring_ops;
	context->is_mapped = true;
	return SNAP_CHECK(s, !inode_type(file->inode));
}

static long finish_ring(struct snapshot *s, void *file)
{
	return aio_polls_snapshot(s, ((struct file *)file)->private);
}

const struct snapshot_kind aio_ring_kind = { "aio", &file_kind, code_ring, finish_ring };

long sys_io_setup(struct task *t, unsigned count, gaddr id_at)
{
	uint64_t id;
	TRY(copy_in(t, &id, id_at, sizeof id));
	if (id || !count || count > EVENTS_SANE_MAX)
		return -EINVAL;
	if (count > AIO_EVENTS_MAX)
		return -EAGAIN;
	OWNED(aio_context) context = NULL;
	TRY(aio_context_new(t->account, count, &context));
	struct anonymous_file spec = { t->account, t->cred, &ring_ops,
				       context,	   O_RDWR,  "/[aio] (deleted)" };
	OWNED(file) file = NULL;
	TRY(file_new_anonymous(&spec, &file));
	aio_context_get(context)->is_mapped = true;
	struct map_request ring = { .len = aio_ring_size(context),
				    .prot = PROT_READ | PROT_WRITE,
				    .flags = MAP_SHARED,
				    .file = file };
	id = (uint64_t)TRY(mm_map(MM_CALLER(t), &ring));
	if (copy_out(t, id_at, &id, sizeof id) < 0) {
		IGNORE(mm_unmap(MM_CALLER(t), id, id + ring.len, AT_ONCE));
		return -EFAULT;
	}
	GUARD(&t->mm->lock);
	tree_insert(&t->mm->aio_contexts, &MOVE(context)->node, id);
	return 0;
}

long sys_io_destroy(struct task *t, uint64_t id)
{
	OWNED(aio_context) context = aio_context_find(t->mm, id, true);
	if (!context)
		return -EINVAL;
	aio_context_destroy(context);
	// A context from a snapshot of version 1 has one page of zeros there, and no ring.
	IGNORE(mm_unmap(MM_CALLER(t), id,
			id + (context->is_mapped ? aio_ring_size(context) : ABI_PAGE), AT_ONCE));
	return 0;
}

// The outer result is the submission's, and *result the request's.
static long transfer(struct task *t, struct file *file, const struct iocb *request, long *result)
{
	uint16_t op = request->aio_lio_opcode;
	bool writes = op == IOCB_CMD_PWRITE || op == IOCB_CMD_PWRITEV;
	unsigned flags = (unsigned)request->aio_rw_flags;
	if (flags & ~(RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_NOWAIT | RWF_APPEND))
		return -EOPNOTSUPP;
	if (!(writes ? file->writable : file->readable))
		return -EBADF;
	if (inode_is_dir(file->inode))
		return -EINVAL;
	gaddr address = gaddr_of(request->aio_buf);
	GUEST_IOVECS(iovecs);
	if (op == IOCB_CMD_PREADV || op == IOCB_CMD_PWRITEV)
		TRY(guest_iovecs_fetch(t, address, request->aio_nbytes, &iovecs));
	else if (guest_range_is_valid(address, request->aio_nbytes))
		iovecs.buf = iobuf_of_guest(t, address, request->aio_nbytes);
	else
		return -EFAULT;
	off_t pos = request->aio_offset;
	if (pos < 0)
		return -EINVAL;
	*result = (writes ? task_write : task_read)(t, file, &iovecs.buf,
						    file_has_position(file) ? &pos : NULL, flags);
	if (*result <= -ERESTARTSYS)
		*result = -EINTR;
	return 0;
}

static long perform(struct task *t, struct file *file, const struct iocb *request, long *result)
{
	switch (request->aio_lio_opcode) {
	case IOCB_CMD_PREAD:
	case IOCB_CMD_PWRITE:
	case IOCB_CMD_PREADV:
	case IOCB_CMD_PWRITEV:
		return transfer(t, file, request, result);
	case IOCB_CMD_FSYNC:
	case IOCB_CMD_FDSYNC:
		if (request->aio_buf || request->aio_offset || request->aio_nbytes ||
		    request->aio_rw_flags)
			return -EINVAL;
		*result = file_sync(file, request->aio_lio_opcode == IOCB_CMD_FDSYNC);
		return *result == -EINVAL ? -EINVAL : 0;
	default:
		return -EINVAL;
	}
}

static long submit_one(struct task *t, struct aio_context *context, gaddr pointer_at)
{
	uint64_t address;
	struct iocb request;
	TRY(copy_in(t, &address, pointer_at, sizeof address));
	TRY(copy_in(t, &request, gaddr_of(address), sizeof request));
	if (request.aio_reserved2 || (int64_t)request.aio_nbytes < 0)
		return -EINVAL;
	OWNED(file) file = fd_get(t->fds, (int)request.aio_fildes);
	bool signals = request.aio_flags & IOCB_FLAG_RESFD;
	OWNED(file) counter = signals ? fd_get(t->fds, (int)request.aio_resfd) : NULL;
	if (!file || (signals && !counter))
		return -EBADF;
	if (counter && !file_is_eventfd(counter))
		return -EINVAL;

	struct io_event event = { request.aio_data, address };
	if (request.aio_lio_opcode == IOCB_CMD_POLL)
		return request.aio_buf > UINT16_MAX || request.aio_offset || request.aio_nbytes ||
				       request.aio_rw_flags
			       ? -EINVAL
			       : aio_poll_add(context, event, file, (uint16_t)request.aio_buf,
					      counter);
	TRY(aio_reserve(context));
	long result = 0;
	long accepted = perform(t, file, &request, &result);
	copy_flush(t); // another thread may reap the event and look at the data
	event.res = result;
	aio_complete(context, accepted < 0 ? NULL : &event);
	if (counter && accepted == 0)
		eventfd_signal(counter);
	return accepted;
}

long sys_io_submit(struct task *t, uint64_t id, long count, gaddr pointers)
{
	OWNED(aio_context) context = count < 0 ? NULL : aio_context_find(t->mm, id, false);
	if (!context)
		return -EINVAL;
	long done = 0;
	for (; done < MIN(count, (long)context->capacity); done++) {
		long result = submit_one(t, context,
					 gaddr_add(pointers, (size_t)done * sizeof(uint64_t)));
		if (result < 0)
			return done ? done : result;
	}
	return done;
}

long sys_io_cancel(struct task *t, uint64_t id, gaddr request, gaddr result)
{
	uint32_t key;
	TRY(copy_in(t, &key, gaddr_add(request, offsetof(struct iocb, aio_key)), sizeof key));
	OWNED(aio_context) context = key ? NULL : aio_context_find(t->mm, id, false);
	return context && aio_poll_cancel(context, request.raw) ? -EINPROGRESS : -EINVAL;
}

// Copies out events until there are `most` at `events`, counting them in *got.
static long take_events(struct task *t, struct aio_context *context, gaddr events, size_t most,
			size_t *got)
{
	aio_polls_run(context);
	GUARD(&context->lock);
	uint32_t head, slots = context->capacity + 1;
	for (size_t count = aio_count_locked(context, &head); count && *got < most;) {
		size_t run = MIN(MIN(count, most - *got), (size_t)(slots - head));
		TRY(copy_out(t, gaddr_add(events, *got * sizeof(struct io_event)),
			     &context->ring->events[head], run * sizeof(struct io_event)));
		context->ring->head = head = (uint32_t)(head + run) % slots;
		count -= run;
		*got += run;
	}
	return context->destroyed ? -EINVAL : 0;
}

static long get_events(struct task *t, uint64_t id, long least, long most, gaddr events,
		       int64_t deadline)
{
	OWNED(aio_context) context = aio_context_find(t->mm, id, false);
	if (!context || least < 0 || least > most)
		return -EINVAL;
	WAITING_ON(&context->completed, WAIT_ANY_EVENT);
	for (size_t got = 0;;) {
		long result = take_events(t, context, events, (size_t)most, &got);
		if (result == 0 && got < (size_t)least)
			result = task_sleep(deadline);
		else if (result == 0)
			return (long)got;
		if (result < 0)
			return got || result == -ETIMEDOUT ? (long)got : result;
	}
}

long sys_io_getevents(struct task *t, uint64_t id, long least, long most, gaddr events,
		      gaddr timeout)
{
	int64_t deadline;
	TRY(timeout_fetch(t, timeout, &deadline));
	long result = get_events(t, id, least, most, events, deadline);
	return result == -ERESTARTSYS ? -EINTR : result;
}

long sys_io_pgetevents(struct task *t, uint64_t id, long least, long most, gaddr events,
		       gaddr timeout, gaddr mask_at)
{
	int64_t deadline;
	struct {
		gaddr set;
		size_t size;
	} mask = { { 0 }, 0 };
	TRY(timeout_fetch(t, timeout, &deadline));
	if (!gaddr_is_null(mask_at))
		TRY(copy_in(t, &mask, mask_at, sizeof mask));
	TRY(signal_mask_for_call(t, mask.set, mask.size));
	long result = get_events(t, id, least, most, events, deadline);
	return result == -ERESTARTSYS ? -ERESTARTNOHAND : result;
}
