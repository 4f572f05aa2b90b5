// The io_setup family.
//
// Linux: each request is carried out as it is submitted, as Linux does without O_DIRECT. A context
//        is named by a page of zeros, which tells libaio that it cannot reap events by itself.
#include <linux/aio_abi.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "sentry/fd/fdtable.h"
#include "sentry/file/io.h"
#include "sentry/mm/aio_context.h"
#include "sentry/poll/eventfd.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/sleep.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/sigmask.h"
#include "sentry/uaccess/timespec.h"

enum { EVENTS_SANE_MAX = 1 << 22 };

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
	struct map_request page = { .len = ABI_PAGE,
				    .prot = PROT_READ | PROT_WRITE,
				    .flags = MAP_PRIVATE | MAP_ANONYMOUS };
	id = (uint64_t)TRY(mm_map(MM_CALLER(t), &page));
	if (copy_out(t, id_at, &id, sizeof id) < 0) {
		IGNORE(mm_unmap(MM_CALLER(t), id, id + ABI_PAGE, AT_ONCE));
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
	context->destroyed = true;
	waitq_wake(&context->completed, WAIT_ANY_EVENT);
	IGNORE(mm_unmap(MM_CALLER(t), id, id + ABI_PAGE, AT_ONCE));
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

static long slot_reserve(struct aio_context *context)
{
	GUARD(&context->lock);
	if (context->count + context->reserved == context->capacity)
		return -EAGAIN;
	context->reserved++;
	return 0;
}

// `event` is NULL if the request was refused after all.
static void slot_fill(struct aio_context *context, const struct io_event *event)
{
	GUARD(&context->lock);
	context->reserved--;
	if (!event)
		return;
	context->events[(context->first + context->count++) % context->capacity] = *event;
	waitq_wake(&context->completed, WAIT_ANY_EVENT);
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

	TRY(slot_reserve(context));
	long result = 0;
	long accepted = perform(t, file, &request, &result);
	copy_flush(t); // another thread may reap the event and look at the data
	struct io_event event = { request.aio_data, address, result };
	slot_fill(context, accepted < 0 ? NULL : &event);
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

// No request is ever still under way.
long sys_io_cancel(struct task *t, uint64_t id, gaddr request, gaddr result)
{
	uint32_t key;
	TRY(copy_in(t, &key, gaddr_add(request, offsetof(struct iocb, aio_key)), sizeof key));
	return -EINVAL;
}

// Copies out events until there are `most` at `events`, counting them in *got.
static long take_events(struct task *t, struct aio_context *context, gaddr events, size_t most,
			size_t *got)
{
	GUARD(&context->lock);
	while (context->count && *got < most) {
		size_t run =
			MIN(MIN(context->count, most - *got), context->capacity - context->first);
		TRY(copy_out(t, gaddr_add(events, *got * sizeof(struct io_event)),
			     &context->events[context->first], run * sizeof(struct io_event)));
		context->first = (context->first + run) % context->capacity;
		context->count -= run;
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
