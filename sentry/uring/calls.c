// How a request calls a syscall's handler: with staged arguments, without sleeping, and with a
// fixed slot in place of a new descriptor.
#include "sentry/task/fds.h"
#include "sentry/task/sleep.h"
#include "sentry/uring/request.h"

// No caller asks for more than an attribute's 64 KiB.
char *request_grow(struct request *r, __u64 *address, size_t len)
{
	size_t offset = r->staged_len;
	if (offset + len > sizeof r->few) {
		bool moves = r->staged == r->few;
		char *grown = mem_alloc_object(r->ring->account, USE_MESSAGES, offset + len);
		if (!grown)
			return NULL;
		memcpy(grown, r->staged, offset);
		mem_free(moves ? NULL : r->staged);
		r->staged = grown;
	}
	r->staged_len += len;
	*address = STAGED_AT + offset;
	return r->staged + offset;
}

long request_stage(struct task *t, struct request *r, __u64 *address, size_t len)
{
	gaddr from = gaddr_of(*address);
	char *to = request_grow(r, address, len);
	return to ? copy_in(t, to, from, len) : -ENOMEM;
}

long request_stage_string(struct task *t, struct request *r, __u64 *address, size_t size)
{
	UNZEROED char text[ABI_PATH_MAX];
	size_t len = (size_t)TRY(copy_string_in(t, text, gaddr_of(*address), size)) + 1;
	char *to = request_grow(r, address, len);
	if (!to)
		return -ENOMEM;
	memcpy(to, text, len);
	return (long)len - 1;
}

uint64_t request_scratch(struct request *r, size_t offset, const void *value, size_t len)
{
	CHECK(offset + len <= SCRATCH_SIZE);
	memcpy(r->staged + offset, value, len);
	return STAGED_AT + offset;
}

long request_attempt(struct task *t, struct request *r, struct waitq *queue, uint32_t events,
		     long (*attempt)(struct task *t, struct request *r))
{
	long result;
	task_must_not_sleep = queue;
	do
		result = attempt(t, r);
	while (result == REQUEST_WAITS && request_join(r, queue, events));
	task_must_not_sleep = false;
	return result == REQUEST_WAITS && !queue ? -EAGAIN : result;
}

long request_make_file(struct task *t, struct request *r, bool close_on_exec,
		       long (*make)(struct task *t, struct request *r))
{
	uint32_t slot = r->sqe.file_index;
	int fd = slot ? -1 : (int)TRY(fd_reserve(t, 0));
	fixed_files.catches = true;
	long result = make(t, r);
	fixed_files.catches = false;
	OWNED(file) file = MOVE(fixed_files.caught);
	if (!slot)
		fd_commit(t->fds, fd, file, close_on_exec);
	return !file ? result : slot ? files_install(r->ring, file, slot) : fd;
}
